// Runs in: unit, rxe (--all)
const { once } = require('node:events');
const { readdirSync, readFileSync } = require('node:fs');
const { get } = require('node:http');
const { join } = require('node:path');
const { text } = require('node:stream/consumers');
const { ROOT, startNode } = require('../helpers/processes');

const FOLDER = join(ROOT, 'examples/gateway');
const [host, transport] = process.env.RDMA_VERBS_DEVICE
  ? [process.env.RDMA_VERBS_ADDRESS, 'rdma']
  : ['127.0.0.1', 'tcp'];
const LONG_PROMPT = Array(3000).fill('on').join('+');

const started = [];
afterAll(() => Promise.all(started.map(({ child, done }) => (child.kill('SIGKILL'), done))));

async function start(name, ...words) {
  const program = startNode([join(FOLDER, name), '0', ...words, transport]);
  started.push(program);
  return { ...program, port: (await program.printed(/port (\d+)\n/))[1] };
}

test('the gateway and its worker have at most 70 lines', () => {
  const sources = readdirSync(FOLDER).map((name) => readFileSync(join(FOLDER, name), 'utf8'));
  expect(sources.join('').match(/\n/g).length).toBeLessThanOrEqual(70);
});

test("it streams both workers' tokens, passes on cancels and deadlines, and outlives a worker", async () => {
  const workers = await Promise.all([start('worker.js'), start('worker.js')]);
  const gateway = await start('gateway.js', workers.map(({ port }) => `${host}:${port}`).join());
  await gateway.printed(/Workers: 2/);
  const ask = async (query) =>
    (await once(get(`http://127.0.0.1:${gateway.port}/?${query}`, { agent: false }), 'response'))[0];
  const anyPrints = (pattern) => Promise.any(workers.map(({ printed }) => printed(pattern)));

  for (const word of ['one', 'two'])
    expect(await text(await ask(`prompt=say+${word}`))).toBe(`SAY ${word.toUpperCase()} `);
  await Promise.all(workers.map(({ printed }) => printed(/Finished/)));

  (await ask(`prompt=${LONG_PROMPT}&timeout=600000`)).destroy();
  await anyPrints(/Stopped: ABORT_ERR/);
  await expect(text(await ask(`prompt=${LONG_PROMPT}&timeout=2000`))).rejects.toMatchObject({ code: 'ECONNRESET' });
  await anyPrints(/Stopped: ETIMEDOUT/);
  for (const [timeout, status] of [
    ['0', 504],
    ['soon', 400],
  ]) {
    expect((await ask(`prompt=hello&timeout=${timeout}`)).resume().statusCode).toBe(status);
  }

  const underWay = await Promise.all(workers.map(() => ask(`prompt=${LONG_PROMPT.slice(0, 89)}`)));
  workers[0].child.kill('SIGTERM');
  expect(await Promise.all(underWay.map(text))).toEqual(Array(2).fill('ON '.repeat(30)));
  expect(await workers[0].done).toMatchObject({ status: 0, stderr: '' });
  expect(await text(await ask('prompt=still+here'))).toBe('STILL HERE ');
});
