// Prints the completion vectors that the stand-in was asked for: here, in worker threads and in a cluster's workers.
const cluster = require('node:cluster');
const { once } = require('node:events');
const { isMainThread, parentPort, Worker } = require('node:worker_threads');
const { openDevice } = require('rdma-verbs');
const { standIn } = require('../stand-in/control');

const device = openDevice();
const domain = device.createProtectionDomain();
const vectorOf = (completionQueue) => standIn.vectorOf(domain.createQueuePair({ completionQueue }));
const own = vectorOf(undefined);

async function askTwo(start) {
  const answers = await Promise.all([start(), start()].map((worker) => once(worker, 'message')));
  return answers.flat().filter(Number.isInteger);
}

async function report() {
  const threads = await askTwo(() => new Worker(__filename));
  const workers = await askTwo(() => cluster.fork());
  const manual = vectorOf(device.createCompletionQueue({ mode: 'manual' }));
  const chosen = [0, 5].map((completionVector) => vectorOf(device.createCompletionQueue({ completionVector })));
  console.log(JSON.stringify({ own, manual, chosen, threads, workers }));
  cluster.disconnect();
}

if (!isMainThread) parentPort.postMessage(own);
else if (cluster.isWorker) process.send(own);
else if (process.argv[2] === 'alone') console.log(own);
else void report();
