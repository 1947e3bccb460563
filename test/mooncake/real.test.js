// Runs in: mooncake
// Against the real engine's example program and Python package, which are in the folder that RDMA_VERBS_MOONCAKE names.
const { randomBytes } = require('node:crypto');
const { join } = require('node:path');
const { ADDRESS: host, DEVICE } = require('../helpers/drivers');
const { codeOf } = require('../helpers/manual');
const { start, startNode } = require('../helpers/processes');
const { hashOf, range, until } = require('../rpc/peers');
const { BOTH, useEngines } = require('./engines');

const lab = useEngines(host);
const FOLDER = process.env.RDMA_VERBS_MOONCAKE;
const LENGTH = 2 ** 22;
// Without the first two, the program would dial addresses of its makers' network.
const FLAGS = [
  ...['--metadata_server=P2PHANDSHAKE', `--local_server_name=${host}`, '--protocol=rdma', `--device_name=${DEVICE}`],
  ...[`--buffer_size=${LENGTH}`, '--threads=1', '--batch_size=4', '--block_size=65536'],
];

function startEngine(program, words, variables) {
  const env = { ...process.env, MC_WORKERS_PER_CTX: 1, ...variables };
  const started = start(program, words, { env, timeout: 170_000 });
  return lab.keep({ ...started, close: () => (started.child.kill('SIGKILL'), started.done) });
}

const startValidator = (flags, count) =>
  startEngine(join(FOLDER, 'transfer_engine_validator'), [...FLAGS, ...flags], { MC_NUM_QP_PER_EP: count });

test("the manual's gateway and worker", async () => {
  const [[gateway], [worker]] = ['js', 'python'].map((language) => codeOf('docs/mooncake.md', language));
  const [name] = await startEngine('/usr/bin/python3', ['-c', worker, host], { PYTHONPATH: FOLDER }).printed(
    /^[\d.]+:\d+$/m,
  );
  const result = await startNode(['--input-type=module', '--eval', gateway, 'gateway.mjs', host, name]).done;
  expect(result).toMatchObject({ status: 0, stdout: 'AN IMAGE, OR A TENSOR\n' });
});

describe.each([2, 3])('with %d queue pairs', (count) => {
  test('it takes writes and serves reads', async () => {
    const [, name] = await startValidator(['--mode=target'], count).printed(/listening on (\S+:\d+)\s/);
    const [writer, reader] = [await lab.engine(), await lab.engine()];
    // The program listens before it has a device or a buffer.
    let segment;
    await until(async () => (segment = await writer.open(name).catch(() => undefined)));
    await until(async () => (await segment.refresh()).length > 0);
    const [{ address }] = segment.buffers;
    const [memory, plain, copy] = [await lab.random(2 ** 20), randomBytes(100_000), Buffer.alloc(2 ** 20 + 100_000)];
    const reversed = { blockBytes: 4096, localBlocks: range(256), remoteBlocks: range(256).reverse() };
    await Promise.all([segment.write(memory, address, reversed), segment.write(plain, address + 2n ** 20n)]);
    await segment.notify('test', 'written');
    await (await reader.open(name)).read(copy, address);
    const blocks = reversed.remoteBlocks.map((block) => memory.buffer.subarray(block * 4096, (block + 1) * 4096));
    expect(hashOf(copy)).toBe(hashOf(Buffer.concat([...blocks, plain])));
  });

  test('it writes and reads what is exposed', async () => {
    const [engine, pool] = [await lab.engine(), await lab.random(LENGTH)];
    const untouched = hashOf(pool.buffer.subarray(4 * 65_536));
    await engine.expose(pool, BOTH);
    const { done } = startValidator(['--mode=initiator', `--segment_id=${engine.name}`, '--duration=8'], count);
    const { status, stderr } = await done;
    expect([status, stderr]).toEqual([0, expect.stringMatching(/validation passed[^]*batch count [1-9]/)]);
    // It fills its blocks with one value.
    expect([new Set(pool.buffer.subarray(0, 4 * 65_536)).size, hashOf(pool.buffer.subarray(4 * 65_536))]).toEqual([
      1,
      untouched,
    ]);
    expect(engine.errors).toEqual([]);
  });
});
