// Runs in both guests, and prints what it saw as lines of JSON. Guest 0 vanishes once the transfer is over.
const { execFileSync } = require('node:child_process');
const { once } = require('node:events');
const { writeFileSync } = require('node:fs');
const { setTimeout: delay } = require('node:timers/promises');
const { createServer } = require('rdma-verbs/net');
const { exchangeRandom } = require('../support/random-stream');

const { RDMA_VERBS_GUEST, RDMA_VERBS_ADDRESS, RDMA_VERBS_PEER_ADDRESS, RDMA_VERBS_INTERFACE, PATH } = process.env;
const { length, grace, keepAliveDelay, keepAliveTimeout } = JSON.parse(process.argv[2]);
const PORT = 7471;
const report = (name, value) => console.log(JSON.stringify({ [`${name}${RDMA_VERBS_GUEST}`]: value }));

async function main() {
  const options = { allowHalfOpen: true, keepAlive: false, keepAliveTimeout, handshakeTimeout: 90_000 };
  const server = createServer(options).listen(PORT, RDMA_VERBS_ADDRESS);
  const peer = { host: RDMA_VERBS_PEER_ADDRESS, port: PORT };
  // Both guests dial, and neither needs to be first.
  const open = async (id) => (await server.connectGroup({ ...peer, id, channels: 1, timeout: 180_000 })).channels[0];
  const [bulk, idle] = await Promise.all(['bulk', 'idle'].map(open));

  report('transfer', await exchangeRandom(bulk, length));
  const env = { PATH: `${PATH}:/usr/sbin` };
  report('link', String(execFileSync('tc', ['-s', 'qdisc', 'show', 'dev', RDMA_VERBS_INTERFACE], { env })));

  if (RDMA_VERBS_GUEST === '0') {
    await once(idle, 'data');
    idle.write('going');
    // Lets that and the report leave.
    await delay(grace);
    writeFileSync('/proc/sysrq-trigger', 'b');
  }
  idle.write('vanish');
  await once(idle, 'data');
  const began = performance.now();
  const [{ code }] = await once(idle.setKeepAlive(true, keepAliveDelay), 'error');
  report('failure', { code, milliseconds: performance.now() - began });
  server.close();
}

main();
