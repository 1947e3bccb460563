// Runs in: simulated
// Restarts, names and crowds at awkward moments.
const { setTimeout: sleep } = require('node:timers/promises');
const { register } = require('rdma-verbs/mooncake');
const { codeOf, range, until } = require('../rpc/peers');
const { standIn } = require('../stand-in/control');
const { BOTH, useEngines } = require('./engines');

const lab = useEngines('127.0.0.1');
const [CONNECT, DESCRIPTOR] = [0, 1];
afterEach(() => standIn.restore());

async function expectWrite(segment, address, pool) {
  const byte = pool.buffer[0] ^ 1;
  await segment.write(Buffer.of(byte), address);
  expect(pool.buffer[0]).toBe(byte);
}

test('two engines that give one name stay apart', async () => {
  const [first, second] = [await lab.pair(), await lab.pair()];
  const after = (type, answer) => type === DESCRIPTOR && (answer.name = first.far.name);
  await expectWrite(await first.near.open(await lab.relay(second.far.name, { after })), second.address, second.pool);
  await expectWrite(first.segment, first.address, first.pool);
});

test('the keys of an earlier life never go to a later one', async () => {
  const { far, near, pool, address } = await lab.pair({}, { stallTimeout: 1000 });
  let restarting;
  const before = (type) => type === CONNECT && (restarting ??= lab.restart(far, pool));
  await expectWrite(await near.open(await lab.relay(far.name, { before })), address, pool);
});

test('opening an engine that has been restarted connects afresh, even if the answer is that of its earlier life', async () => {
  const { far, pool, address } = await lab.pair();
  const near = await lab.engine({ stallTimeout: 1000 });
  const steps = [];
  const name = await lab.relay(far.name, { after: () => steps.pop()?.() });
  const old = await near.open(name);
  steps.push(() => lab.restart(far, pool));
  await expectWrite(await near.open(name), address, pool);
  await expectWrite(old, address, pool);
});

test('a transfer to one location does not wait for all of one to another', async () => {
  const { far, address } = await lab.pair();
  const other = await far.expose(await lab.zeros(8), BOTH);
  const after = (type, answer) => {
    if (type !== DESCRIPTOR) return;
    answer.buffers[1].name = 'cuda:0';
    answer.priority_matrix['cuda:0'] = answer.priority_matrix['cpu:0'];
  };
  const segment = await (await lab.engine({ sliceBytes: 4096 })).open(await lab.relay(far.name, { after }));
  const memory = await lab.random(2 ** 20);
  await segment.write(memory, address);
  let moved = 0;
  const long = segment.write(memory, address, { onProgress: (bytes) => (moved = bytes) });
  await segment.write(memory.slice(0, 8), other.address);
  expect(moved).toBeLessThan(2 ** 18);
  await long;
});

test('an abort before a long block of the event loop spares the other transfers', async () => {
  const { segment, address } = await lab.pair();
  const memory = await lab.random(4096);
  await segment.write(memory, address);
  standIn.delay(20);
  await new Promise(setImmediate);
  const giveUp = new AbortController();
  const writes = [codeOf(segment.write(memory, address, { signal: giveUp.signal })), segment.write(memory, address)];
  giveUp.abort();
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1100);
  expect(await Promise.all(writes)).toEqual(['ABORT_ERR', undefined]);
});

test('a burst of notifications arrives whole and in order', async () => {
  const { far, segment, address } = await lab.pair({ admit: () => sleep(1, true) });
  const seen = [];
  far.on('notify', ({ message }) => seen.push(Number(message)));
  await Promise.all(
    range(300).flatMap((index) => [segment.write(Buffer.of(1), address), segment.notify('', `${index}`)]),
  );
  await until(() => seen.length === 300);
  expect(seen).toEqual(range(300));
});

test('only the blocks that are listed must be in the buffer', async () => {
  const { segment, pool, address } = await lab.pair();
  await segment.write(Buffer.alloc(64, 7), address - 64n, { blockBytes: 64, localBlocks: [0], remoteBlocks: [1] });
  expect(pool.buffer.subarray(0, 64)).toEqual(Buffer.alloc(64, 7));
});

test('whatever onProgress throws ends the transfer', async () => {
  const { segment, address } = await lab.pair({}, { sliceBytes: 4096 });
  const onProgress = () => {
    throw undefined;
  };
  await expect(segment.write(Buffer.alloc(2 ** 20), address, { onProgress })).rejects.toThrow(/onProgress/);
});

test('bytes cannot be exposed twice, even as two memories', async () => {
  const [engine, shared] = [await lab.engine(), new SharedArrayBuffer(4096)];
  await engine.expose(lab.keep(await register(shared)), { write: true });
  await expect(engine.expose(lab.keep(await register(shared)), { read: true })).rejects.toThrow(/exposed already/);
});
