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
/** A counted guest's second is a thousand million instructions. */
const SECONDS = process.argv[2] === 'reads' ? 0.5 : 4;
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
  yield { name: "The same, with rstream's 512 KiB window", value: await socketRate(7475, 512 * 1024), baseline };
}

async function perftestOutput(port, words) {
  const command = [...words, '--rdma_cm', '--CPU-freq', '--port', port];
  return clientOutput(port, command, [...command, HOST]);
}

async function ownResult(port, words) {
  const command = [process.execPath, join(ROOT, 'dist/cli/main.js'), 'bench', '--port', port, HOST];
  const client = [...command, '--style', 'batch', '--duration', SECONDS, '--warm-up', SECONDS, '--json', ...words];
  return JSON.parse(await clientOutput(port, [...command, '--server'], client)).results[0];
}

async function* perftest() {
  const bandwidth = await perftestOutput(18515, ['ib_write_bw', '-s', SIZE, '-t', 32, '-n', 1000]);
  yield {
    name: '64 KiB writes, against ib_write_bw (MB/s)',
    value: (await ownResult(18516, ['-o', 'write', '-s', SIZE, '-t', 32])).bytesPerSecond / 1e6,
    baseline: (numberIn(bandwidth, /^\s*65536\s+1000\s+\S+\s+([\d.]+)/m) * 2 ** 20) / 1e6,
  };
  yield* readLatency();
}

/** The tool, and a loop that does nothing but read, against `ib_read_lat --events`, which never spins. */
async function* readLatency() {
  const report = await perftestOutput(18517, ['ib_read_lat', '-s', 64, '-n', 4000, '--events']);
  const baseline = numberIn(report, /^\s*64\s+4000\s+\S+\s+\S+\s+([\d.]+)/m);
  const ofTool = async (port, ...words) =>
    (await ownResult(port, ['-o', 'read', '-s', 64, '-t', 1, ...words])).latencyMicroseconds.p50;
  const peer = (role) => [...NODE, join(__dirname, 'read-peer.js'), role, HOST, 18520, 0];
  yield { name: 'Median read: rdma-verbs bench', value: await ofTool(18518), baseline };
  yield { name: 'The same, with --busy-poll 0', value: await ofTool(18519, '--busy-poll', 0), baseline };
  yield {
    name: 'A bare loop of reads, with busyPoll 0',
    value: Number(await clientOutput(18520, peer('server'), peer('client'))),
    baseline,
  };
}

module.exports = { perftest, readLatency, sockets };
