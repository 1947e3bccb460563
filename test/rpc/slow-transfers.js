// Runs in both guests of guest-rails.js, under 8 MiB of locked memory. Guest 0 lends a pool. Guest 1 writes to it, slowed
// in one way at a time, and prints those transfers' statistics as JSON. Its arguments are the driver, and a folder that
// both guests can write to.
const assert = require('node:assert/strict');
const { randomFillSync } = require('node:crypto');
const { subscribe } = require('node:diagnostics_channel');
const { once } = require('node:events');
const { existsSync, writeFileSync } = require('node:fs');
const { join } = require('node:path');
const { setTimeout: delay } = require('node:timers/promises');
const { allocate, connect, listen } = require('rdma-verbs/rpc');
const { INTERFACES, limitRate, putOnBothLinks, serverAddresses } = require('./guest-rails');
const { hashOf, lanesOf, until } = require('./peers');

const [driver, folder] = process.argv.slice(2);
const [BUSY, GO_ON] = ['busy', 'go-on'].map((name) => join(folder, `${driver}-${name}`));
const [KIB, MIB] = [2 ** 10, 2 ** 20];
const LENGTH = 512 * KIB;
const OPTIONS = { port: 7471, railTimeout: 60_000, sliceBytes: 16 * KIB };

async function serve() {
  const pool = await allocate(LENGTH);
  const methods = {
    open: async (_, { peer }) => (await peer.lend(pool, { write: true })).token,
    hash: () => hashOf(pool.buffer),
    block() {
      writeFileSync(BUSY, '');
      while (!existsSync(GO_ON)) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 100);
    },
  };
  const server = await listen({ ...OPTIONS, methods });
  const [peer] = await once(server, 'peer');
  await once(peer, 'close');
  await server.close();
}

async function writeSlowly() {
  let peer;
  await until(async () => (peer = await connect({ ...OPTIONS, hosts: serverAddresses() }).catch(() => delay(500))));
  await until(() => peer.stats().rails.every(({ state }) => state === 'up'));
  const token = await peer.call('open');
  let last;
  subscribe('rdma-verbs:transfer', (stats) => (last = { ...stats, peer: undefined }));

  const memory = await allocate(LENGTH);
  async function write(meanwhile) {
    randomFillSync(memory.buffer);
    await Promise.all([peer.write(memory, token), meanwhile?.()]);
    assert.equal(await peer.call('hash'), hashOf(memory.buffer));
    return last;
  }

  // A lease is pinned on both devices.
  const ballast = await peer.lend(await allocate(3 * MIB), { read: true });
  const shortOfMemory = await write();
  await ballast.revoke();
  await until(async () => (await write()).stagedBytes === 0);
  const usual = await write();

  const blocking = peer.call('block');
  await until(() => existsSync(BUSY));
  // The peer's card serves a transfer by itself. Its program is needed only after a loss.
  const busyPeer = await write(async () => {
    const { connection } = lanesOf(peer).find(({ posts, slices }) => posts && slices > 0);
    connection.close();
    await delay(5000 + 10 * usual.milliseconds);
    writeFileSync(GO_ON, '');
    await blocking;
  });

  await until(async () => (await write()).rails.length === 2);
  limitRate(INTERFACES[1], '400kbit');
  const slowRail = await write();
  await peer.close();
  console.log(JSON.stringify({ shortOfMemory, busyPeer, slowRail }));
}

putOnBothLinks(driver);
void (process.env.RDMA_VERBS_GUEST === '0' ? serve() : writeSlowly());
