// Prints the millions of writes per second of one worker thread and of two, as JSON. C processes take turns with them,
// to show how much a second core of this host can give at all.
const { once } = require('node:events');
const { isMainThread, parentPort, Worker } = require('node:worker_threads');
const { measure, median } = require('./programs');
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

async function rateOfC(processes) {
  const settings = { ...SETTINGS, standIn: true, operations: 4 * SETTINGS.operations, rounds: 1 };
  const results = await Promise.all(Array.from({ length: processes }, () => measure('c', settings)));
  return (processes * 1000) / Math.max(...results.map(({ cost }) => cost));
}

async function main() {
  const workers = [new Worker(__filename), new Worker(__filename)];
  await Promise.all(workers.map((worker) => once(worker, 'message')));
  const rounds = [];
  for (let round = 0; round < ROUNDS; round++) {
    rounds.push([await rateOf([workers[round % 2]]), await rateOf(workers), await rateOfC(1), await rateOfC(2)]);
  }
  console.log(JSON.stringify(rounds[0].map((_, column) => median(rounds.map((rates) => rates[column])))));
  await Promise.all(workers.map((worker) => worker.terminate()));
}

async function work() {
  const { runRound } = await prepare(SETTINGS);
  parentPort.on('message', () => runRound().then(() => parentPort.postMessage('done')));
  parentPort.postMessage('ready');
}

void (isMainThread ? main() : work());
