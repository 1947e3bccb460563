// How one process drives several cards: each worker registers the same SharedArrayBuffer, and has a peer on a card of its
// own. This prints the millions of blocks per second that one worker writes and that two do, as JSON. It is run over
// c/instant.c, since the stand-in copies all cards' bytes under one lock.
const { randomFillSync } = require('node:crypto');
const { once } = require('node:events');
const { isMainThread, parentPort, Worker, workerData } = require('node:worker_threads');
const { listDevices } = require('rdma-verbs');
const { allocate, connect, listen, register } = require('rdma-verbs/rpc');
const { median } = require('./programs');

const [BLOCKS, BLOCK_BYTES, LISTS, ROUNDS] = [4096, 4096, 2000, 11];
/** Too short to be completed instantly, so these bytes do move. */
const CHECKED_BYTES = 1000;

async function rateOf(workers) {
  const start = performance.now();
  for (const worker of workers) worker.postMessage('run');
  await Promise.all(workers.map((worker) => once(worker, 'message')));
  return (workers.length * LISTS * BLOCKS) / (performance.now() - start) / 1000;
}

async function main() {
  const shared = new SharedArrayBuffer(BLOCKS * BLOCK_BYTES);
  randomFillSync(new Uint8Array(shared));
  const workers = listDevices().map(({ name }) => new Worker(__filename, { workerData: { shared, device: name } }));
  await Promise.all(workers.map((worker) => once(worker, 'message')));
  const rounds = [];
  while (rounds.length < ROUNDS) rounds.push([await rateOf([workers[rounds.length % 2]]), await rateOf(workers)]);
  console.log(JSON.stringify([0, 1].map((column) => median(rounds.map((rates) => rates[column])))));
  await Promise.all(workers.map((worker) => worker.terminate()));
}

/** The far end is in the worker too. It has nothing to do while its memory is written. */
async function work({ shared, device }) {
  const place = { host: '127.0.0.1', setup: 'tcp', devices: [device] };
  const [pool, far] = [await register(shared), await allocate(shared.byteLength)];
  const open = async (_, { peer }) => (await peer.lend(far, { write: true })).token;
  const server = await listen({ ...place, methods: { open } });
  const peer = await connect({ ...place, port: server.address().port });
  const token = await peer.call('open');
  await peer.write(pool.slice(0, CHECKED_BYTES), token);
  if (far.buffer.compare(pool.buffer, 0, CHECKED_BYTES, 0, CHECKED_BYTES) !== 0) throw new Error('No bytes arrived.');
  const order = Uint32Array.from({ length: BLOCKS }, (_, index) => (index * 1031) % BLOCKS);
  const blocks = { blockBytes: BLOCK_BYTES, localBlocks: order, remoteBlocks: order };
  parentPort.on('message', async () => {
    for (let done = 0; done < LISTS; done++) await peer.write(pool, token, blocks);
    parentPort.postMessage('done');
  });
  parentPort.postMessage('ready');
}

void (isMainThread ? main() : work(workerData));
