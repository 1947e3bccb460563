// Runs in both guests, and prints what it saw as lines of JSON. Guest 0 vanishes when the test says so.
const { execFileSync } = require('node:child_process');
const { once } = require('node:events');
const { existsSync, writeFileSync } = require('node:fs');
const { setTimeout: delay } = require('node:timers/promises');
const { createServer } = require('rdma-verbs/net');
const { exchangeRandom } = require('../helpers/random-stream');

const { RDMA_VERBS_GUEST, RDMA_VERBS_ADDRESS, RDMA_VERBS_PEER_ADDRESS, RDMA_VERBS_INTERFACE, PATH } = process.env;
const { length, keepAliveDelay, keepAliveTimeout, vanishCue, goneCue } = JSON.parse(process.argv[2]);
const PORT = 7471;
const SLACK = 2000;
const report = (name, value) => console.log(JSON.stringify({ [`${name}${RDMA_VERBS_GUEST}`]: value }));

async function waitFor(cue) {
  while (!existsSync(cue)) await delay(100);
}

/** These are timers in a row, as the socket's are, so that a host that stalls the guest delays both alike. */
async function keepAliveTime() {
  for (const milliseconds of [keepAliveDelay, keepAliveTimeout, SLACK]) await delay(milliseconds, 0, { ref: false });
}

async function main() {
  const options = { allowHalfOpen: true, keepAlive: false, keepAliveTimeout, handshakeTimeout: 90_000 };
  const server = createServer(options).listen(PORT, RDMA_VERBS_ADDRESS);
  const peer = { host: RDMA_VERBS_PEER_ADDRESS, port: PORT };
  // Both guests dial, and neither needs to be first.
  const open = async (id) => (await server.connectGroup({ ...peer, id, channels: 1, timeout: 180_000 })).channels[0];
  const [bulk, idle] = await Promise.all(['bulk', 'idle'].map(open));

  const [transfer] = await Promise.all([exchangeRandom(bulk, length), once(bulk, 'close')]);
  report('transfer', transfer);
  const env = { PATH: `${PATH}:/usr/sbin` };
  report('link', String(execFileSync('tc', ['-s', 'qdisc', 'show', 'dev', RDMA_VERBS_INTERFACE], { env })));

  if (RDMA_VERBS_GUEST === '0') {
    await waitFor(vanishCue);
    writeFileSync('/proc/sysrq-trigger', 'b');
  }
  await waitFor(goneCue);
  const failing = once(idle.setKeepAlive(true, keepAliveDelay), 'error');
  const inTime = await Promise.race([failing.then(() => true), keepAliveTime().then(() => false)]);
  const [{ code }] = await failing;
  report('failure', { code, inTime });
  server.close();
}

main();
