// Runs in: fabric
const fc = require('fast-check');
const { LIDS, useSimulator } = require('./simulator');

const subnet = useSimulator();
const MARKED = ['manager', 'beta', 'gamma'];

beforeAll(async () => {
  for (const host of MARKED) {
    await subnet.command(`PerformanceSet "${host}"[1] PortCounters.SymbolErrorCounter=${1000 + LIDS[host]}`);
  }
});

/** Issues every query at once. */
function askAll(fabric, { queries, options }) {
  const { signal } = new AbortController();
  const ask = async ({ counters, ...query }) => {
    const all = { timeout: 80_000, signal, ...options, ...query };
    if (counters) return `${(await fabric.readRemoteCounters(all)).counters.symbolErrors} errors`;
    const path = await fabric.queryPath(all);
    return `to ${path.destinationLid} at ${path.serviceLevel}`;
  };
  return Promise.all(queries.map((query) => ask(query).catch((error) => error.code)));
}

/** Queries that all have different answers. */
const MENU = [
  [{ lid: 99 }, 'ERR_RDMA_NO_PATH'],
  ...MARKED.map((host) => [{ lid: LIDS[host], counters: true }, `${1000 + LIDS[host]} errors`]),
  ...[LIDS.beta, LIDS.gamma].map((lid) => [{ lid, pkey: 0x8010 }, `to ${lid} at 3`]),
  ...Object.values(LIDS).flatMap((lid) => [
    [{ lid, pkey: 0xffff }, `to ${lid} at 0`],
    [{ lid, qosClass: 7 }, `to ${lid} at 5`],
    [{ lid, serviceId: 0x1061234 }, `to ${lid} at 6`],
  ]),
];

function mix(count, seed) {
  const picks = fc.sample(fc.noBias(fc.constantFrom(...MENU)), { numRuns: count, seed });
  return { queries: picks.map(([query]) => query), answers: picks.map(([, answer]) => answer) };
}

test('5,000 mixed queries issued at once each get their own answer', async () => {
  const { queries, answers } = mix(5000, 1);
  expect(await subnet.run('alpha', askAll, { queries })).toEqual(answers);
});

test('retries recover from 30% loss', async () => {
  const lost = async () => Number((await subnet.fields('beta', 'perfquery', LIDS.alpha, 1)).PortRcvErrors);
  const before = await lost();
  await subnet.command('Error "alpha"[1] 30');
  const { queries, answers } = mix(400, 2);
  const received = await subnet
    .run('alpha', askAll, { queries, options: { retryInterval: 100 } })
    .finally(() => subnet.command('Error "alpha"[1] 0'));
  expect(received).toEqual(answers);
  expect((await lost()) - before).toBeGreaterThan(100);
});

test('workers share the port, and each gets its own answers', async () => {
  const inWorkers = async (_, { task, input }) => {
    const { Worker } = require('node:worker_threads');
    const source = `const { parentPort, workerData: [fabric, input] } = require('node:worker_threads');
      (${task})(require(fabric), input).then((answers) => parentPort.postMessage(answers));`;
    const start = (input) => new Worker(source, { eval: true, workerData: [globalThis.FABRIC, input] });
    return Promise.all(input.map(async (each) => (await require('node:events').once(start(each), 'message'))[0]));
  };
  const input = [mix(500, 3), mix(500, 4)];
  expect(await subnet.run('alpha', inWorkers, { task: String(askAll), input })).toEqual(
    input.map(({ answers }) => answers),
  );
});

test('a worker can be terminated with queries in flight, and the port still works', async () => {
  const terminateWorkers = async (fabric, lid) => {
    const { Worker } = require('node:worker_threads');
    const source = `const { parentPort, workerData: [fabric, lid] } = require('node:worker_threads');
      const ask = () => require(fabric).queryPath({ lid }).then(() => { parentPort.postMessage(0); ask(); });
      for (let index = 0; index < 100; index++) ask();`;
    for (let round = 0; round < 10; round++) {
      const worker = new Worker(source, { eval: true, workerData: [globalThis.FABRIC, lid] });
      await require('node:events').once(worker, 'message');
      await worker.terminate();
    }
    return (await fabric.queryPath({ lid })).destinationLid;
  };
  expect(await subnet.run('alpha', terminateWorkers, LIDS.beta)).toBe(LIDS.beta);
});

test('process.exit() with queries in flight ends cleanly', async () => {
  const exitEarly = async (fabric, lid) => {
    await Promise.race(Array.from({ length: 500 }, () => fabric.queryPath({ lid })));
    console.log('["exiting"]');
    process.exit(0);
  };
  for (let round = 0; round < 5; round++) expect(await subnet.run('alpha', exitEarly, LIDS.beta)).toBe('exiting');
});

test('an abort rejects the queries in flight and those waiting, and their late replies do no harm', async () => {
  const abort = async (fabric, lid) => {
    const controller = new AbortController();
    const queries = Array.from({ length: 500 }, () => fabric.queryPath({ lid, signal: controller.signal }));
    await Promise.race(queries);
    controller.abort();
    const outcomes = await Promise.allSettled(queries);
    const next = await fabric.queryPath({ lid, qosClass: 7 });
    return [outcomes.filter(({ reason }) => reason?.name === 'AbortError').length, next.serviceLevel];
  };
  expect(await subnet.run('alpha', abort, LIDS.beta)).toEqual([499, 5]);
});

describe('with OpenSM stopped, a query times out', () => {
  const timedOut = {
    code: 'ETIMEDOUT',
    message: expect.stringMatching(/subnet administrator .* subnet manager is running/),
  };
  const query = { lid: LIDS.beta, timeout: 1000, retryInterval: 200 };

  test('while it is suspended', async () => {
    subnet.manager.kill('SIGSTOP');
    const { error } = await subnet.call('alpha', 'queryPath', query).finally(() => subnet.manager.kill('SIGCONT'));
    expect(error).toMatchObject(timedOut);
  });

  test('after it has exited, although counters can still be read', async () => {
    await subnet.stopManager();
    expect((await subnet.call('alpha', 'queryPath', query)).error).toMatchObject(timedOut);
    expect(await subnet.call('alpha', 'readRemoteCounters', { lid: LIDS.beta })).toHaveProperty('lid', LIDS.beta);
  });
});
