// Sockets against TCP's. Our user space is the least that a perfect card would leave; node:net pays for its kernel too.
const { join } = require('node:path');
const { variablesFor } = require('../../test/stand-in/profiles');
const { median, NODE, output } = require('./programs');

const OURS = 'rdma-verbs/net';
// The kernel tells user from system time by its clock's ticks, so a round lasts for some 250 of them:
// a thousand million instructions.
const ECHO = { work: 'echo', warmUp: 30_000, operations: 30_000 };
const HTTP = { work: 'http', warmUp: 6000, operations: 5000 };
const CONNECT = { work: 'connect', warmUp: 300, operations: 100 };
const STREAM = { work: 'stream', warmUp: 12_000, operations: 4000 };

/** The medians of an operation's `user` time, and of its `total` with the kernel's. */
async function costOf(module, settings, standIn = false) {
  const words = Object.entries({ module, rounds: 3, ...settings }).map(([name, value]) => `${name}=${value}`);
  const environment = standIn ? { ...process.env, ...variablesFor('roce') } : undefined;
  const rounds = JSON.parse(await output([...NODE, join(__dirname, 'service.js'), ...words], environment));
  return {
    user: median(rounds.map(({ user }) => user)),
    total: median(rounds.map(({ user, system }) => user + system)),
  };
}

/** The process's system time is its sleeping and page faults, and the calls by which Soft-RoCE is told of work. */
async function* againstTcp(name, settings, atMost) {
  const baseline = (await costOf('node:net', settings)).total;
  const { user, total } = await costOf(OURS, settings);
  yield { name: `${name}: user space`, value: user, baseline, atMost };
  yield { name: `${name}: with system calls`, value: total, baseline };
}

async function* services() {
  yield* againstTcp('Echo of 64 bytes, one at a time', ECHO, 0.6);
  yield* againstTcp('HTTP keep-alive request', HTTP);
  yield* againstTcp('Connect and close', CONNECT, 4);
}

async function* streams() {
  yield* againstTcp('One-way writes', STREAM, 0.6);
  const baseline = (await costOf('node:net', { ...STREAM, onread: 'copy' })).total;
  for (const [onread, name] of [
    ['copy', 'Both with onread: user space'],
    ['lend', 'The same, ours with no buffer: user space'],
  ]) {
    yield { name, value: (await costOf(OURS, { ...STREAM, onread })).user, baseline };
  }
}

async function* busySockets() {
  const among = (sockets) => ({ ...ECHO, sockets });
  const baseline = (await costOf(OURS, among(10), true)).total;
  let cost;
  for (const sockets of [100, 1000]) {
    const value = (cost = await costOf(OURS, among(sockets), true)).total;
    yield { name: `Stand-in, ${sockets.toLocaleString('en')} busy sockets, against 10`, value, baseline, atMost: 1.2 };
  }
  const tcp = (await costOf('node:net', among(1000))).total;
  yield { name: 'Stand-in, user space of 1,000 busy sockets, against node:net', value: cost.user, baseline: tcp };
}

module.exports = { busySockets, services, streams };
