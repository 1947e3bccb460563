// Prints the millions of writes per second of one worker thread and of two, as JSON. Processes of Node and of C take
// turns with them, to show how much a second core of this host can give at all.
const { fork } = require('node:child_process');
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
  await Promise.all(
    workers.map((worker) => ((worker.postMessage ?? worker.send).call(worker, 'run'), once(worker, 'message'))),
  );
  return (workers.length * SETTINGS.operations) / (performance.now() - start) / 1000;
}

async function rateOfC(processes) {
  const settings = { ...SETTINGS, standIn: true, operations: 4 * SETTINGS.operations, rounds: 1 };
  const results = await Promise.all(Array.from({ length: processes }, () => measure('c', settings)));
  return (processes * 1000) / Math.max(...results.map(({ cost }) => cost));
}

async function main() {
  const workers = [new Worker(__filename), new Worker(__filename)];
  const processes = [fork(__filename), fork(__filename)];
  await Promise.all([...workers, ...processes].map((each) => once(each, 'message')));
  const rounds = [];
  for (let round = 0; round < ROUNDS; round++) {
    const rates = [];
    for (const two of [workers, processes]) rates.push(await rateOf([two[round % 2]]), await rateOf(two));
    rounds.push([...rates, await rateOfC(1), await rateOfC(2)]);
  }
  console.log(JSON.stringify(rounds[0].map((_, column) => median(rounds.map((rates) => rates[column])))));
  for (const child of processes) child.kill();
  await Promise.all(workers.map((worker) => worker.terminate()));
}

async function work(parent, answer) {
  const { runRound } = await prepare(SETTINGS);
  parent.on('message', () => runRound().then(() => answer('done')));
  answer('ready');
}

if (!isMainThread) void work(parentPort, (word) => parentPort.postMessage(word));
else if (process.send) void work(process, (word) => process.send(word));
else void main();
