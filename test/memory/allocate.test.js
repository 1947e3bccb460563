// Runs in: unit
const { readFileSync } = require('node:fs');
const { types } = require('node:util');
const { allocate } = require('rdma-verbs/rpc');
const { startScript } = require('../helpers/processes');

test('its buffer is an ordinary one, which web APIs take', async () => {
  const memory = await allocate(5);
  memory.buffer.write('hello');
  expect([types.isSharedArrayBuffer(memory.buffer.buffer), await new Response(memory.buffer).text()]).toEqual([
    false,
    'hello',
  ]);
  await memory.close();
  expect(String(memory.buffer)).toBe('hello');
});

test.each([false, true])('a child process does not inherit it, with hugePages %s', async (hugePages) => {
  const uninherited = () => {
    const mappings = readFileSync('/proc/self/smaps', 'latin1').matchAll(/^Size: +(\d+) kB$.*?^VmFlags:(.*?)$/gms);
    return [...mappings].filter(
      ([, size, flags]) => flags.includes(' dc') && size >= 37 * 1024 && /h[gt]/.test(flags) === hugePages,
    ).length;
  };
  const before = uninherited();
  const memory = await allocate(37 * 2 ** 20, { hugePages });
  expect([uninherited() - before, memory.buffer.some(Boolean)]).toEqual([1, false]);
});

test('a loop of allocating, filling and closing does not grow the process', async () => {
  async function churn(require) {
    for (let count = 0; count < 100; count++) {
      const memory = await require('rdma-verbs/rpc').allocate(16 * 2 ** 20);
      memory.buffer.fill(1);
      await memory.close();
    }
    console.log(JSON.stringify(require('./test/helpers/peak-memory').peakMebibytes()));
  }
  expect(JSON.parse((await startScript(churn).done).stdout)).toBeLessThan(400);
});

test('it works with TCP where the addon does not load', async () => {
  async function withoutAddon(require) {
    const { allocate, connect, listen } = require('rdma-verbs/rpc');
    const place = { host: '127.0.0.1', transport: 'tcp' };
    const server = await listen({ ...place, methods: { echo: (value) => value } });
    const peer = await connect({ ...place, port: server.address().port });
    const memory = await allocate(500_000);
    console.log((await peer.call('echo', memory)).equals(memory.buffer));
    await server.close();
  }
  const env = { ...process.env, RDMA_VERBS_ADDON: '/nonexistent.node' };
  expect(await startScript(withoutAddon, {}, { env }).done).toMatchObject({
    status: 0,
    stdout: expect.stringContaining('true'),
  });
});
