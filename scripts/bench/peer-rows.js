// Against the C tools that people know, each as a server and a client on the guest's own address.
const { join } = require('node:path');
const { setTimeout: delay } = require('node:timers/promises');
const { ROOT } = require('../setup');
const { median, NODE, output } = require('./programs');

const HOST = process.env.RDMA_VERBS_ADDRESS;
const SIZE = 65536;
const WRITES_PER_ROUND = 128;
/** The first half finishes the warm-up. */
const SOCKET_ROUNDS = 18;
const LISTEN_DEADLINE = 180_000;

/** Gives the client's output. It starts once the kernel shows a listener on `port`. */
async function clientOutput(port, server, client) {
  const serving = output(server);
  const asking = async () => {
    const listening = new RegExp(`LISTEN.*:${port}\\b`);
    for (const end = Date.now() + LISTEN_DEADLINE; !listening.test(await output(['rdma', 'res', 'show', 'cm_id']));) {
      if (Date.now() > end) throw new Error(`Nothing came to listen: ${server.join(' ')}`);
      await delay(200);
    }
    return output(client);
  };
  return (await Promise.all([asking(), serving]))[0];
}

function numberIn(text, pattern) {
  const match = pattern.exec(text);
  if (!match) throw new Error(`There is no result in this output:\n${text}`);
  return Number(match[1]);
}

/** Bytes per microsecond. */
async function socketRate(port, ...window) {
  const words = [HOST, port, SIZE, WRITES_PER_ROUND, SOCKET_ROUNDS, ...window];
  const peer = (role) => [...NODE, join(__dirname, 'socket-peer.js'), role, ...words];
  const rates = JSON.parse(await clientOutput(port, peer('server'), peer('client')));
  return (median(rates.slice(SOCKET_ROUNDS / 2)) * 1000) / 8;
}

async function* sockets() {
  const rstream = ['rstream', '-p', 7471, '-T', 'b', '-S', SIZE, '-C', WRITES_PER_ROUND, '-I', 3];
  const report = await clientOutput(7471, [...rstream, '-b', HOST], [...rstream, '-s', HOST]);
  // Its rate has too few digits, so this takes the microseconds per transfer.
  const baseline = SIZE / numberIn(report, /^custom.*\s([\d.]+)\s*$/m);
  const name = 'A socket, 64 KiB writes, against rstream';
  yield { name, value: await socketRate(7472), baseline, atLeast: 1 };
  yield { name: "The same, with rstream's 512 KiB window", value: await socketRate(7474, 512 * 1024), baseline };
}

async function perftestOutput(port, words) {
  const command = [...words, '--rdma_cm', '--CPU-freq', '--port', port];
  return clientOutput(port, command, [...command, HOST]);
}

async function ownResult(port, words) {
  const command = [process.execPath, join(ROOT, 'dist/cli/main.js'), 'bench', '--port', port, HOST];
  const client = [...command, '--style', 'batch', '--duration', 4, '--warm-up', 4, '--json', ...words];
  return JSON.parse(await clientOutput(port, [...command, '--server'], client)).results[0];
}

async function* perftest() {
  const bandwidth = await perftestOutput(18515, ['ib_write_bw', '-s', SIZE, '-t', 32, '-n', 1000]);
  yield {
    name: '64 KiB writes, against ib_write_bw (MB/s)',
    value: (await ownResult(18516, ['-o', 'write', '-s', SIZE, '-t', 32])).bytesPerSecond / 1e6,
    baseline: (numberIn(bandwidth, /^\s*65536\s+1000\s+\S+\s+([\d.]+)/m) * 2 ** 20) / 1e6,
  };
  const latency = await perftestOutput(18517, ['ib_read_lat', '-s', 64, '-n', 4000, '--events']);
  yield {
    name: '64 B reads, against ib_read_lat --events (median µs)',
    value: (await ownResult(18518, ['-o', 'read', '-s', 64, '-t', 1])).latencyMicroseconds.p50,
    baseline: numberIn(latency, /^\s*64\s+4000\s+\S+\s+\S+\s+([\d.]+)/m),
  };
}

module.exports = { perftest, sockets };
