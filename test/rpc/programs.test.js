// Runs in: simulated
// What needs a process of its own: the example, and a card with other habits.
const { mkdirSync, readFileSync, writeFileSync } = require('node:fs');
const { join } = require('node:path');
const typescript = require('typescript');
const { onStandIn } = require('../stand-in/scenario');
const { ADDRESS } = require('../helpers/drivers');
const { ROOT, startNode } = require('../helpers/processes');

describe('the block store', () => {
  const FETCHED = 'blue blue blue \nred red red red\n';
  const sources = ['server', 'client'].map((name) =>
    readFileSync(join(ROOT, `examples/block-store/${name}.mts`), 'utf8'),
  );
  const [server, client] = sources.map((source, index) => {
    const path = join(ROOT, `build/block-store/${index}.mjs`);
    mkdirSync(join(path, '..'), { recursive: true });
    writeFileSync(path, typescript.transpile(source, { target: 'es2022', module: 'es2022' }));
    return path;
  });

  test('has at most 60 lines', () => expect(sources.join('').match(/\n/g).length).toBeLessThanOrEqual(60));

  test('runs over TCP, and its client then ends by itself', async () => {
    const serving = startNode([server, '0', 'tcp']);
    try {
      const [, port] = await serving.printed(/port (\d+)\n/);
      expect(await startNode([client, '127.0.0.1', port, 'tcp']).done).toMatchObject({ status: 0, stdout: FETCHED });
    } finally {
      serving.child.kill();
    }
  });

  test('runs on the card, which one process has to itself', async () => {
    const run = (path, ...words) =>
      `process.argv = ${JSON.stringify(['', '', ...words])}; await import(${JSON.stringify(path)});`;
    const script = `${run(server, '7471')} ${run(client, ADDRESS, '7471')} process.exit();`;
    const { stdout } = await startNode(['--input-type=module', '--eval', script]).done;
    expect(stdout).toBe(`Listening on port 7471\n${FETCHED}`);
  });
});

test('a dma-buf can be lent, written from and read into', async () => {
  async function throughDmabufs() {
    const { allocate, connect, listen, registerDmabuf } = require('rdma-verbs/rpc');
    const host = process.env.RDMA_VERBS_ADDRESS;
    const server = await listen({ host });
    const client = await connect({ host, port: server.address().port });
    const [theirs, ours] = await Promise.all([0, 1].map(() => registerDmabuf({ fd: 0, length: 8 })));
    const [plain, { token }] = [await allocate(8), await server.peers[0].lend(theirs, { read: true, write: true })];
    plain.buffer.write('abcdefgh');
    await client.write(plain, token);
    await client.read(ours.slice(4), token);
    await client.write(ours.slice(4), token, { offset: 3 });
    await client.read(plain, token);
    return String(plain.buffer);
  }
  expect(await onStandIn(throughDmabufs, {}, { STAND_IN_PROFILE: 'mlx5-roce' })).toBe('abcabcdh');
});
