// Prints the millions of writes per second of one worker thread and of two, as JSON.
const { once } = require('node:events');
const { isMainThread, parentPort, Worker } = require('node:worker_threads');
const { median } = require('./programs');
const { prepare } = require('./workloads');

const ROUNDS = 11;
const SETTINGS = {
  ...{ work: 'write', style: 'batch', size: 64, depth: 32, queuePairs: 1, regions: 1 },
  ...{ operations: 9_600_000, warmUp: 100_000 },
};

async function rateOf(workers) {
  const start = performance.now();
  await Promise.all(workers.map((worker) => (worker.postMessage('run'), once(worker, 'message'))));
  return (workers.length * SETTINGS.operations) / (performance.now() - start) / 1000;
}

async function main() {
  const workers = [new Worker(__filename), new Worker(__filename)];
  await Promise.all(workers.map((worker) => once(worker, 'message')));
  const [one, two] = [[], []];
  for (let round = 0; round < ROUNDS; round++) {
    one.push(await rateOf([workers[round % 2]]));
    two.push(await rateOf(workers));
  }
  console.log(JSON.stringify([median(one), median(two)]));
  await Promise.all(workers.map((worker) => worker.terminate()));
}

async function work() {
  const { runRound } = await prepare(SETTINGS);
  parentPort.on('message', () => runRound().then(() => parentPort.postMessage('done')));
  parentPort.postMessage('ready');
}

void (isMainThread ? main() : work());
