// The sections about rdma-verbs/rpc. Our user space is the least that a perfect card would leave.
const { join } = require('node:path');
const { variablesFor } = require('../../test/stand-in/profiles');
const { ROOT } = require('../setup');
const { measure, median, NODE, output } = require('./programs');

const MIB = 2 ** 20;

async function roundsOf({ standIn, ...settings }) {
  const environment = standIn ? { ...process.env, ...variablesFor('roce') } : undefined;
  // Collections are then whole pauses, which can be counted.
  const flags = settings.countsCollecting ? ['--single-threaded-gc', '--no-incremental-marking'] : [];
  const command = [...NODE, ...flags, join(__dirname, 'rpc-work.js'), JSON.stringify(settings)];
  return JSON.parse(await output(command, environment));
}

/** The medians of what rpc-work.js reports. */
async function costOf(settings) {
  const rounds = await roundsOf(settings);
  return Object.fromEntries(Object.keys(rounds[0]).map((name) => [name, median(rounds.map((round) => round[name]))]));
}

const costInC = async (settings) => (await measure('c', { depth: 1, sendDepth: 64, ...settings })).cost;

async function* calls() {
  const single = { work: 'call', warmUp: 30_000, operations: 5000 };
  const { elapsed: value, total } = await costOf(single);
  const baseline = await costInC({ work: 'roundTrip', operations: 500 });
  yield { name: 'A 64-byte call, against a C round trip of sends', value, baseline, atMost: 1.5 };
  const alone = await costOf({ ...single, transport: 'tcp' });
  yield {
    name: "The same with system calls, against transport 'tcp'",
    value: total,
    baseline: alone.total,
    atMost: 0.6,
  };

  const many = { work: 'call', depth: 32, warmUp: 128_000, operations: 128_000 };
  const tcp = await costOf({ ...many, transport: 'tcp' });
  const bytes = await costOf(many);
  yield { name: "32 calls in flight, against transport 'tcp'", value: bytes.total, baseline: tcp.total, atMost: 0.7 };
  const record = await costOf({ ...many, work: 'record' });
  const extra = { value: record.total, baseline: bytes.total, by: 'difference', atMost: 28_000 };
  yield { name: 'Of those, a record of four fields, against 64 bytes', ...extra };
  const item = await costOf({ ...many, work: 'item', depth: 1 });
  yield {
    name: "A stream's item of 64 bytes, against such a call",
    value: item.total,
    baseline: bytes.total,
    atMost: 0.5,
  };
  const brief = { work: 'connect', warmUp: 200, operations: 50 };
  const [byRdma, byTcp] = [await costOf(brief), await costOf({ ...brief, transport: 'tcp' })];
  yield {
    name: "Connect, call and close, against transport 'tcp'",
    value: byRdma.total,
    baseline: byTcp.total,
    atMost: 1.5,
  };
}

async function* largeValues() {
  const large = { size: MIB, warmUpBytes: 140_000, warmUp: 1200, operations: 100 };
  const [copied, borrowed] = [
    await costOf({ ...large, work: 'get' }),
    await costOf({ ...large, work: 'get', fromMemory: true }),
  ];
  yield {
    name: 'A result of 1 MiB in an ordinary Buffer, against its bytes',
    value: copied.total,
    baseline: MIB,
    atMost: 2.5,
  };
  yield { name: 'The same as a slice of a Memory', value: borrowed.total, baseline: MIB, atMost: 1.5 };
  const { total, collecting } = await costOf({ ...large, work: 'get', fromMemory: true, countsCollecting: true });
  yield { name: "The same, less V8's garbage collection", value: total - collecting, baseline: MIB };
  const copy = await costOf({ ...large, work: 'copy' });
  yield { name: 'No call, but one copy into a fresh Buffer', value: copy.total, baseline: MIB };
  const small = await costOf({ work: 'get', size: 65_536, warmUpBytes: 20_000, warmUp: 6000, operations: 1000 });
  for (const [label, size, value, operations, atMost] of [
    ['64 KiB', 65_536, small.total, 1000, 0.1],
    ['1 MiB', MIB, copied.total, 100, 0.3],
  ]) {
    const baseline = (await costOf({ work: 'fetchByGrpc', size, warmUp: 3000, operations })).total;
    yield { name: `get of ${label} into an ordinary Buffer, against @grpc/grpc-js`, value, baseline, atMost };
  }
}

async function* pinned() {
  const [peers, size] = [100, 32 * MIB];
  const { idle, more } = await costOf({ work: 'pinned', peers, size });
  yield { name: 'An idle peer, against 32 KiB', value: idle / (2 * peers), baseline: 32_768, atMost: 1 };
  yield { name: 'A pool that has been moved to 100 peers, against its size', value: more, baseline: size, atMost: 1 };
}

async function* transfers() {
  const long = { work: 'write', size: 64 * MIB, operations: 1, rounds: 3 };
  const [{ elapsed }, inC] = [await costOf({ ...long, warmUp: 2000 }), await costInC({ ...long, rounds: 1 })];
  yield { name: 'A write of 64 MiB', value: elapsed, baseline: inC, atMost: 1.03 };

  const blocks = { work: 'blocks', size: 4096, rounds: 1 };
  // The first list of full slices includes compiling, which the median leaves out.
  const list = (await costOf({ ...blocks, operations: 1, warmUp: 4, rounds: 5 })).elapsed;
  const baseline = 4096 * (await costInC({ ...blocks, operations: 4096 }));
  yield { name: '4,096 scattered blocks of 4 KiB', value: list, baseline, atMost: 1.05 };
}

async function* mooncake() {
  // The blocks are small, so that the stand-in's own copying hides nothing.
  const blocks = { work: 'blocks', standIn: true, size: 128, warmUp: 800, operations: 100 };
  const [ours, byRpc] = [await costOf({ ...blocks, byMooncake: true }), await costOf(blocks)];
  yield { name: 'A list of 4,096 blocks, against rpc', value: ours.elapsed, baseline: byRpc.elapsed, atMost: 1 };
}

async function* leases() {
  for (const [label, size, operations] of [
    ['4 KiB', 4096, 50],
    ['256 MiB', 256 * MIB, 1],
  ]) {
    const settings = { size, operations, warmUp: 400 };
    const [ours, bare] = [await costOf({ ...settings, work: 'lend' }), await costOf({ ...settings, work: 'register' })];
    yield { name: `lend of ${label}`, value: ours.first, baseline: bare.first };
    yield { name: `revoke of ${label}`, value: ours.elapsed - ours.first, baseline: bare.elapsed - bare.first };
  }
}

async function* scaling() {
  const cost = async (settings) => (await costOf({ work: 'call', standIn: true, ...settings })).total;
  const among = (peers) => cost({ peers, depth: peers, warmUp: 40_000, operations: 10_000 });
  yield { name: '1,000 busy peers, against 10', value: await among(1000), baseline: await among(10), atMost: 1.2 };
  const underWay = (depth) => cost({ depth, warmUp: 400_000, operations: 400_000, rounds: 1 });
  const [few, many] = [await underWay(100), await underWay(100_000)];
  yield { name: '100,000 calls under way, against 100', value: many, baseline: few, atMost: 1.5 };
}

/** A whole minute, so that the mean has every peer's probe in it. */
async function* idlePeers() {
  const spansOf = async (peers) => {
    const rounds = await roundsOf({ work: 'idle', standIn: true, peers, warmUp: 0, operations: 1, rounds: 12 });
    return rounds.map(({ total }) => total / 5e6);
  };
  const [many, none] = [await spansOf(1000), await spansOf(0)];
  const mean = (values) => values.reduce((sum, value) => sum + value) / values.length;
  for (const [name, average] of [
    ['Stand-in: CPU ms per second with 1,000 idle peers, against none: median', median],
    ['The same: mean of a minute', mean],
  ]) {
    yield { name, value: average(many), baseline: average(none), by: 'difference' };
  }
}

async function* byWallTime() {
  yield* idlePeers();

  const vm = [
    process.execPath,
    join(ROOT, 'dist/cli/main.js'),
    'vm',
    '--guests',
    2,
    '--device',
    'rxe,siw',
    '--cpus',
    1,
  ];
  const plan = JSON.stringify({ driver: 'rxe', length: 8 * MIB, rate: '4mbit' });
  const scenario = [process.execPath, join(ROOT, 'test/rpc/two-rails.js'), plan];
  const [one, two] = JSON.parse(await output([...vm, '--memory', 1024, '--timeout', 400, '--', ...scenario]));
  yield {
    name: 'Two guests: kB/s over two rails of 4 Mbit/s, against one',
    value: two / 1000,
    baseline: one / 1000,
    atLeast: 1.8,
  };
}

const section = (rows, title, columns = ['Ours', 'Baseline'], clock = 'instructions') => ({
  clock,
  rows,
  title,
  columns,
});

const sections = {
  'rpc-calls': section(calls, 'Calls on Soft-RoCE: instructions for each, with system calls'),
  'rpc-large': section(largeValues, 'Large values on Soft-RoCE: instructions for each, with system calls'),
  'rpc-pinned': section(pinned, 'Locked memory on Soft-RoCE: bytes', ['Pinned', 'Baseline']),
  'rpc-transfers': section(transfers, 'Transfers on Soft-RoCE: instructions', ['Ours', 'C']),
  'rpc-leases': section(leases, 'Leases on Soft-RoCE: instructions', ['Lease', 'Bare registration']),
  'rpc-scaling': section(scaling, 'Calls on the stand-in: instructions for each'),
  mooncake: section(mooncake, "Mooncake's protocol on the stand-in: instructions", ['Mooncake', 'rpc']),
  'rpc-timed': section(byWallTime, 'Peers by wall time', undefined, 'host'),
};

module.exports = { sections };
