// Drivers: rxe
// Runs the programs of docs/services.md as they stand there.
const { readFileSync } = require('node:fs');
const http2 = require('node:http2');
const { join } = require('node:path');
const { buffer } = require('node:stream/consumers');
const { connect } = require('rdma-verbs/net');
const { ADDRESS } = require('../support/drivers');
const { ROOT, startNode } = require('../support/processes');

const page = readFileSync(join(ROOT, 'docs/services.md'), 'utf8');
const programs = [...page.matchAll(/^```js\n(.*?)^```/gms)].map(([, code]) => code);
const run = (port) => startNode(['--input-type=module', '--eval', programs.find((code) => code.includes(port))]);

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

test('gRPC', async () => {
  const server = run(50051);
  let session;
  try {
    await server.printed(/Listening/);
    session = http2.connect('http://localhost', { createConnection: () => connect(50051, ADDRESS) });
    const headers = { ':method': 'POST', ':path': '/Demo/WhoAmI', 'content-type': 'application/grpc', te: 'trailers' };
    const reply = await buffer(session.request(headers).end('\0\0\0\0\x02me'));
    expect(String(reply.subarray(5))).toMatch(new RegExp(`^me is at .*${ADDRESS}:${session.socket.localPort}$`));
  } finally {
    session?.destroy();
    server.child.kill();
  }
});
