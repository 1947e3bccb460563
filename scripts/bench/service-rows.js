// Sockets against TCP's. Our user space is the least that a perfect card would leave; node:net pays for its kernel too.
const { join } = require('node:path');
const { variablesFor } = require('../../test/stand-in/profiles');
const { median, NODE, output } = require('./programs');

const OURS = 'rdma-verbs/net';
// The kernel tells user from system time by its clock's ticks, so a round must last for many of them.
const ECHO = { work: 'echo', warmUp: 30_000, operations: 10_000 };
const STREAM = { work: 'stream', warmUp: 3000, operations: 1500 };
const CONNECT = { work: 'connect', warmUp: 300, operations: 100 };
const HTTP = { work: 'http', warmUp: 6000, operations: 2000 };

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

/** The stand-in has no kernel, so its system time is this process's own: sleeping, waking and page faults. */
async function* againstTcp(name, settings, atMost) {
  const baseline = (await costOf('node:net', settings)).total;
  yield { name, value: (await costOf(OURS, settings)).user, baseline, atMost };
  yield {
    name: '… on the stand-in, with system calls and page faults',
    value: (await costOf(OURS, settings, true)).total,
    baseline,
  };
}

async function* services() {
  yield* againstTcp('Echo of 64 bytes, one at a time', ECHO, 0.6);
  yield* againstTcp('HTTP keep-alive request', HTTP);
  yield* againstTcp('Connect and close', CONNECT, 4);
}

async function* streams() {
  for (const [name, settings] of [
    ['One-way writes of 64 KiB', STREAM],
    ['The same, both with onread', { ...STREAM, onread: 1 }],
  ]) {
    const baseline = (await costOf('node:net', settings)).total;
    const { user } = await costOf(OURS, settings);
    yield { name, value: user, baseline, atMost: settings.onread ? undefined : 0.6 };
  }
}

async function* busySockets() {
  const among = (sockets) => ({ ...ECHO, sockets });
  const baseline = (await costOf(OURS, among(10), true)).total;
  for (const sockets of [100, 1000]) {
    const value = (await costOf(OURS, among(sockets), true)).total;
    yield { name: `Stand-in, ${sockets.toLocaleString('en')} busy sockets, against 10`, value, baseline, atMost: 1.2 };
  }
  yield {
    name: 'Soft-RoCE, user space of 1,000 busy sockets, against node:net',
    value: (await costOf(OURS, among(1000))).user,
    baseline: (await costOf('node:net', among(1000))).total,
  };
}

module.exports = { busySockets, services, streams };
