// Moves data by send, write, read and an atomic between two queue pairs of one device, and checks every byte.
const assert = require('node:assert/strict');
const { randomFillSync } = require('node:crypto');
const { connect, listen, openDevice } = require('rdma-verbs');

const BYTES = 64 * 1024;
const ROUNDS = 50;

async function connectedPair(domain) {
  if (domain.device.transport === 'iwarp') {
    // iWARP connects only by address.
    const listener = await listen({ host: 'localhost' });
    const accepted = listener[Symbol.asyncIterator]()
      .next()
      .then(({ value: request }) => request.accept({ protectionDomain: domain }));
    const ends = await Promise.all([connect({ port: listener.address().port, protectionDomain: domain }), accepted]);
    listener.close();
    return ends.map(({ queuePair }) => queuePair);
  }
  const [a, b] = [domain.createQueuePair(), domain.createQueuePair()];
  a.connect(b.endpoint);
  b.connect(a.endpoint);
  return [a, b];
}

/** Times `operation`, with `arrange` and `check` around each round and off the clock. */
async function show(name, bytes, { arrange, operation, check }) {
  let milliseconds = 0;
  for (let round = 0; round < ROUNDS; round++) {
    arrange?.();
    const start = performance.now();
    const result = await operation();
    milliseconds += performance.now() - start;
    await check(result, round);
  }
  const each = `${((milliseconds * 1000) / ROUNDS).toFixed(0).padStart(6)} µs each`;
  const rate = `${((bytes * ROUNDS) / milliseconds / 1000).toFixed(2).padStart(8)} MB/s`;
  console.log(`${name.padEnd(9)} ${ROUNDS} × ${String(bytes).padStart(5)} bytes, all checked ${each} ${rate}`);
}

async function main() {
  const device = openDevice(process.env.RDMA_VERBS_DEVICE);
  console.log(`Two queue pairs on ${device.name}, one operation at a time:`);
  const domain = device.createProtectionDomain();
  const [a, b] = await connectedPair(domain);
  const local = domain.allocate(BYTES);
  const target = domain.allocate(BYTES, { remoteRead: true, remoteWrite: true, remoteAtomic: true });
  const remote = target.remote();
  const scramble = (region) => () => randomFillSync(region.buffer);
  const check = () => assert.ok(local.buffer.equals(target.buffer), 'the bytes differ');

  await show('send', BYTES, {
    arrange: scramble(local),
    operation: () => Promise.all([b.receive(target), a.send(local)]),
    check,
  });
  await show('write', BYTES, {
    arrange: scramble(local),
    operation: () => a.write(local, remote),
    // On iWARP only a later read shows that a write has landed.
    check: () => a.read(local.slice(0, 1), remote).then(check),
  });
  await show('read', BYTES, { arrange: scramble(target), operation: () => a.read(local, remote), check });
  target.buffer.fill(0);
  await show('fetchAdd', 8, {
    operation: () => a.fetchAdd(remote, 1n),
    check: (before, round) => assert.equal(before, BigInt(round)),
  }).catch((error) => {
    if (error.code !== 'ERR_RDMA_UNSUPPORTED') throw error;
    console.log(error.message);
  });
  device.close();
}

main();
