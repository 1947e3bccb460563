// What waiting costs: idle connections, and the event loop during a large registration.
const { readdirSync } = require('node:fs');
const { setTimeout: delay } = require('node:timers/promises');
const { connect, listen, openDevice } = require('../..');
const { median } = require('./programs');

const CONNECTIONS = 1000;
const AT_ONCE = 20;
const LARGE_REGION_BYTES = 2 ** 29;

async function idleCost() {
  const samples = [];
  while (samples.length < 5) {
    const before = process.cpuUsage();
    await delay(1000);
    const { user, system } = process.cpuUsage(before);
    samples.push((user + system) / 1000);
  }
  return { milliseconds: median(samples), threads: readdirSync('/proc/self/task').length };
}

async function* connections() {
  const host = process.env.RDMA_VERBS_ADDRESS;
  const options = { sendDepth: 4, receiveDepth: 4, prepare: ({ queuePair }) => void queuePair.receive() };
  const listener = await listen({ host });
  const requests = listener[Symbol.asyncIterator]();
  const ends = [];
  const open = async (pairs) => {
    const opening = Array.from({ length: pairs }, () => [
      connect({ host, port: listener.address().port, ...options }),
      requests.next().then(({ value }) => value.accept(options)),
    ]);
    ends.push(...(await Promise.all(opening.flat())));
  };
  await open(AT_ONCE / 2);
  const few = await idleCost();
  while (ends.length < CONNECTIONS) await open(AT_ONCE / 2);
  const many = await idleCost();
  listener.close();
  for (const end of ends) end.close();

  const name = `${CONNECTIONS.toLocaleString('en')} idle connections, against ${AT_ONCE}`;
  const by = 'difference';
  yield { name: `${name} (CPU ms per second)`, value: many.milliseconds, baseline: few.milliseconds, by, atMost: 1 };
  yield { name: `${name} (threads)`, value: many.threads, baseline: few.threads, by, atMost: 0 };
}

/** The longest that a 1 ms timer has to wait while `allocate` runs. */
async function longestStall(allocate) {
  let [last, longest] = [performance.now(), 0];
  const timer = setInterval(() => {
    longest = Math.max(longest, performance.now() - last);
    last = performance.now();
  }, 1);
  const region = await allocate();
  await delay(10);
  clearInterval(timer);
  region.close();
  return longest;
}

async function* idle() {
  const device = openDevice();
  const domain = device.createProtectionDomain();
  const baseline = await longestStall(() => domain.allocate(LARGE_REGION_BYTES));
  const value = await longestStall(() => domain.allocateAsync(LARGE_REGION_BYTES));
  device.close();
  yield { name: 'allocateAsync of 512 MiB, against allocate (longest stall, ms)', value, baseline };
  yield* connections();
}

module.exports = { idle };
