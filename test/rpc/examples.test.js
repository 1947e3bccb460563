// Runs in: unit, rxe (--all)
const { randomBytes } = require('node:crypto');
const {
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} = require('node:fs');
const { tmpdir } = require('node:os');
const { join } = require('node:path');
const { ROOT, startNode } = require('../helpers/processes');
const { hashOf, useRpc } = require('./peers');

const [host, transport] = process.env.RDMA_VERBS_DEVICE
  ? [process.env.RDMA_VERBS_ADDRESS, 'rdma']
  : ['127.0.0.1', 'tcp'];
const lab = useRpc({ host, transport });

async function serve(program, ...words) {
  const { child, done, printed } = startNode([program, ...words, '0', transport]);
  lab.keep({ close: () => (child.kill(), done) });
  return Number((await printed(/port (\d+)\n/))[1]);
}

test('the cache has at most 40 lines, and takes small and large Buffers', async () => {
  const folder = join(ROOT, 'examples/cache');
  const sources = readdirSync(folder).map((name) => readFileSync(join(folder, name), 'utf8'));
  expect(sources.join('').match(/\n/g).length).toBeLessThanOrEqual(40);
  const port = await serve('examples/cache/server.js');
  expect(await startNode(['examples/cache/client.mjs', host, port, transport]).done).toMatchObject({
    status: 0,
    stdout: '4 bytes came back whole\n3000000 bytes came back whole\n',
  });
});

describe('files', () => {
  const LARGE = randomBytes(2_500_000);
  const PART = `large.${hashOf(LARGE).slice(0, 16)}.part`;
  let top;
  const pull = (port) => startNode(['examples/files/pull.mjs', join(top, 'copy'), host, port, transport]).done;

  beforeEach(() => {
    top = mkdtempSync(join(tmpdir(), 'files-'));
    for (const folder of ['served/deep', 'copy']) mkdirSync(join(top, folder), { recursive: true });
    const files = { secret: 'secret', 'served/large': LARGE, 'served/deep/..empty': '' };
    for (const [name, bytes] of Object.entries(files)) writeFileSync(join(top, name), bytes);
    symlinkSync(top, join(top, 'served/link'));
  });
  afterEach(() => rmSync(top, { recursive: true }));

  test('are pulled with progress, from where an earlier run stopped, and checked', async () => {
    const port = await serve('examples/files/serve.mjs', join(top, 'served'));
    writeFileSync(join(top, 'copy', PART), 'damaged');
    expect(await pull(port)).toMatchObject({
      status: 1,
      stderr: expect.stringContaining('checksum of large is wrong'),
    });
    writeFileSync(join(top, 'copy', PART), LARGE.subarray(0, 1_000_000));
    expect(await pull(port)).toMatchObject({
      status: 0,
      stdout: 'large: 2048576 of 2500000 bytes\nlarge: 2500000 of 2500000 bytes\n',
    });
    expect(readdirSync(join(top, 'copy'), { recursive: true }).sort()).toEqual(['deep', 'deep/..empty', 'large']);
    expect(hashOf(readFileSync(join(top, 'copy/large')))).toBe(hashOf(LARGE));
    expect(await pull(port)).toMatchObject({ status: 0, stdout: '' });
  });

  test("no client's path leaves the served folder", async () => {
    const port = await serve('examples/files/serve.mjs', join(top, 'served'));
    const peer = await lab.connect({ address: () => ({ port }) });
    for (const name of ['../secret', '../missing', join(top, 'secret'), 'link/secret', 'deep/../../secret', '.']) {
      await expect(peer.stream('read', { name, start: 0 }).next()).rejects.toMatchObject({ remoteCode: 'EACCES' });
      await expect(peer.call('checksum', name)).rejects.toMatchObject({ remoteCode: 'EACCES' });
    }
  });

  test("no server's path leaves the copy", async () => {
    const methods = {
      async *list() {
        yield { name: '../planted', size: 0 };
      },
      checksum: () => hashOf(''),
      async *read() {},
    };
    const { status, stderr } = await pull((await lab.listen({ methods })).address().port);
    expect([status, stderr, existsSync(join(top, 'planted'))]).toEqual([
      1,
      expect.stringContaining('leaves the folder'),
      false,
    ]);
  });
});
