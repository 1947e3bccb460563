// Runs in: simulated, rxe (--all), siw (--all)
// Runs the programs of docs/services.md as they stand there.
const { readFileSync } = require('node:fs');
const { join } = require('node:path');
const { ADDRESS } = require('../helpers/drivers');
const { ROOT, startNode } = require('../helpers/processes');

const page = readFileSync(join(ROOT, 'docs/services.md'), 'utf8');
const programs = [...page.matchAll(/^```js\n(.*?)^```/gms)].map(([, code]) => code);
const runCode = (code) => startNode(['--input-type=module', '--eval', code], { timeout: 170_000 });
const run = (port, more = '') => runCode(programs.find((code) => code.includes(port)) + more);

test('each program has three lines that differ from TCP', () => {
  expect(programs.map((code) => code.match(/\/\/ RDMA/g).length)).toEqual([3, 3, 3, 3, 3]);
});

test.each([
  ['node:http', 8080, /^Hello from node:http$/],
  ['Express and fetch', 8081, new RegExp(`^Express greets ${ADDRESS}\n$`)],
  ['Fastify', 8082, /^Fastify waits for this request\n(Goodbye\nFastify has closed|Fastify has closed\nGoodbye)\n$/],
  ['ws', 8083, /^There and back\n$/],
])('%s', async (_, port, output) => {
  expect(await run(port).done).toMatchObject({ status: 0, stderr: '', stdout: expect.stringMatching(output) });
});

if (parseInt(process.versions.undici) === parseInt(require('undici/package.json').version)) {
  test("Node's own fetch", async () => {
    const program = programs.find((code) => code.includes(8081)).replace('{ Agent, fetch }', '{ Agent }');
    expect(await runCode(program).done).toMatchObject({ status: 0, stdout: `Express greets ${ADDRESS}\n` });
  });
}

test('ws with an agent', async () => {
  const program = programs.find((code) => code.includes(8083)).replace('{ connect,', '{ Agent,');
  const { done } = runCode(program.replace('createConnection: connect', 'agent: new Agent()'));
  expect(await done).toMatchObject({ status: 0, stdout: 'There and back\n' });
});

test('gRPC', async () => {
  // It joins the server's process, since the stand-in reaches no other.
  const call = async (http2, net) => {
    const session = http2.connect('http://localhost', { createConnection: () => net.connect(50051) });
    const headers = { ':method': 'POST', ':path': '/Demo/WhoAmI', 'content-type': 'application/grpc', te: 'trailers' };
    const reply = Buffer.concat(await session.request(headers).end('\0\0\0\0\x02me').toArray());
    console.log(`${reply.subarray(5)}, from ${session.socket.localPort}`);
    process.exit();
  };
  const client = `import http2 from 'node:http2'; import * as net from 'rdma-verbs/net';
    const { log } = console;
    console.log = () => ((console.log = log), (${call})(http2, net));`;
  const stdout = expect.stringMatching(new RegExp(`^me is at .*${ADDRESS}:(\\d+), from \\1\n$`));
  expect(await run(50051, client).done).toMatchObject({ status: 0, stderr: '', stdout });
});
