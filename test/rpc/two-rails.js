// Runs in both guests of guest-rails.js. Guest 0 serves, and guest 1 prints what it saw as JSON. Its argument is JSON:
// `driver`, `length`, `setup`, and for timing a `rate`.
const { createHash, randomFillSync } = require('node:crypto');
const { once } = require('node:events');
const { rmSync } = require('node:fs');
const { setTimeout: delay } = require('node:timers/promises');
const { allocate, connect, listen } = require('rdma-verbs/rpc');
const { startProxy } = require('../transport/proxy');
const { ADDRESSES, INTERFACES, limitRate, putOnBothLinks, run, serverAddresses } = require('./guest-rails');

const { driver, length, rate, setup } = JSON.parse(process.argv[2]);
const { RDMA_VERBS_GUEST } = process.env;
const OPTIONS = { port: 7471, setup, railTimeout: 8000, sliceBytes: rate === undefined ? 65_536 : undefined };

const hashOf = ({ buffer }) => createHash('sha256').update(buffer).digest('hex');
const written = (peer) => peer.stats().rails.map(({ bytesWritten }) => bytesWritten);
const sum = (numbers) => numbers.reduce((total, number) => total + number);

async function until(condition) {
  while (!(await condition())) await delay(20);
}

async function serve(memory) {
  let calls = 0;
  const methods = {
    open: async (_, { peer }) => (await peer.lend(memory, { write: true })).token,
    hash: () => hashOf(memory),
    count: () => ++calls,
    quit: () => void server.close(),
  };
  const server = await listen({ ...OPTIONS, methods });
  await once(server, 'close');
}

async function open(rails) {
  const hosts = serverAddresses().slice(0, rails);
  // With a meeting, the client knows only a proxy, at an address that has no card.
  const proxy = setup && (await startProxy({ host: hosts[0], port: OPTIONS.port }));
  let peer;
  await until(
    async () => (peer = await connect({ ...OPTIONS, ...(proxy?.where ?? { hosts }) }).catch(() => delay(500))),
  );
  await until(() => peer.stats().rails.every(({ state }) => state === 'up'));
  // The rails must come back without it.
  proxy?.close();
  return { peer, token: await peer.call('open') };
}

async function loseEachRail(memory) {
  const { peer, token } = await open(2);
  const rounds = [];
  let calls = 0;
  for (const rail of [0, 1]) {
    // A meeting numbers the rails as it finds them.
    const card = Number(peer.stats().rails[rail].device.at(-1)) ^ Number(driver === 'siw');
    const address = [`${ADDRESSES[card]}/24`, 'dev', INTERFACES[card]];
    const state = () => peer.stats().rails[rail].state;
    randomFillSync(memory.buffer);
    const before = sum(written(peer));
    let [done, inOrder] = [false, true];
    const writing = peer.write(memory, token).finally(() => (done = true));
    const calling = until(
      async () => ((inOrder &&= (await peer.call('count')) === ++calls), done && state() === 'down'),
    );
    await until(() => sum(written(peer)) - before >= length / 2);
    run('ip', 'address', 'delete', ...address);
    const interrupted = !done;
    await Promise.all([writing, calling]);
    const intact = (await peer.call('hash')) === hashOf(memory);

    run('ip', 'address', 'add', ...address);
    const stalledAt = written(peer)[rail];
    await until(() => state() === 'up');
    await until(
      async () => (await peer.write(memory.slice(0, 2 * OPTIONS.sliceBytes), token), written(peer)[rail] > stalledAt),
    );
    rounds.push({ interrupted, intact, inOrder, devices: peer.stats().rails.map(({ device }) => device) });
  }
  await peer.call('quit');
  await peer.close();
  return rounds;
}

/** Bytes per second over one rail, and over two. */
async function timeRails(memory) {
  const rates = [];
  for (const rails of [1, 2]) {
    const { peer, token } = await open(rails);
    randomFillSync(memory.buffer);
    await peer.write(memory.slice(0, 1), token);
    const began = performance.now();
    await peer.write(memory, token);
    rates.push((1000 * length) / (performance.now() - began));
    if ((await peer.call('hash')) !== hashOf(memory)) throw new Error('The bytes did not arrive.');
    if (rails === 2) await peer.call('quit');
    await peer.close();
  }
  return rates;
}

async function main() {
  putOnBothLinks(driver);
  if (rate !== undefined) for (const name of INTERFACES) limitRate(name, rate);
  // The server's MTU is 1500, with which rdma_cm on RoCE would fail.
  if (setup && RDMA_VERBS_GUEST === '1') for (const name of INTERFACES) run('ip', 'link', 'set', name, 'mtu', '9000');
  if (setup && driver === 'rxe') rmSync('/dev/infiniband/rdma_cm');
  const memory = await allocate(length);
  if (RDMA_VERBS_GUEST === '0') await serve(memory);
  else console.log(JSON.stringify(await (rate === undefined ? loseEachRail : timeRails)(memory)));
}

void main();
