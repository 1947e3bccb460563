// The section that sets rdma-verbs/rpc beside UCX. Each end has a process, and the whole guest is counted.
const { join } = require('node:path');
const { fromConda } = require('../downloads');
const { PATHS } = require('./build');
const { median, NODE, output } = require('./programs');

const [KIB, MIB] = [2 ** 10, 2 ** 20];
/** Debian's UCX is too old: it stalls on Soft-RoCE. */
const environment = () => ({ RDMA_VERBS_UCX: fromConda('ucx=1.22') });

/** `ours` and `theirs` are the counts for the warm-up and for each round. */
async function row(name, work, size, { ours, theirs, instant, atMost }) {
  const preload = instant ? { LD_PRELOAD: PATHS.instant } : {};
  const forUcx = {
    LD_LIBRARY_PATH: join(process.env.RDMA_VERBS_UCX, 'lib'),
    UCX_TLS: 'rc_verbs,ud_verbs',
    UCX_NET_DEVICES: `${process.env.RDMA_VERBS_DEVICE}:1`,
  };
  const costOf = async (command, counts, more) => {
    const lines = await output([...command, work, size, ...counts], { ...process.env, ...preload, ...more });
    return median(JSON.parse(lines.match(/^\[\d.*\]$/m)[0]));
  };
  const value = await costOf([...NODE, join(__dirname, 'two-processes.js')], ours);
  return { name, value, baseline: await costOf([PATHS.ucx], theirs, forUcx), atMost };
}

async function* rows() {
  yield row('A 64-byte call', 'call', 64, { ours: [30_000, 1000], theirs: [1000, 1000], atMost: 1.5 });
  const lists = { ours: [3000, 100], theirs: [40, 40], instant: true };
  yield row('Instant: 1,024 scattered blocks of 4 KiB', 'blocks', 4 * KIB, { ...lists, atMost: 0.4 });
  yield row('Instant: 1,024 scattered blocks of 64 KiB', 'blocks', 64 * KIB, { ...lists, atMost: 0.6 });
  const long = await row('Instant: one write of 16 MiB', 'write', 16 * MIB, { ...lists, ours: [10_000, 500] });
  yield { ...long, valueAtMost: 100_000 };
  const first = await row("A new peer's first call", 'connect', 64, { ours: [200, 20], theirs: [8, 8] });
  yield { ...first, valueAtMost: 10_000_000 };
}

const title = 'Against UCX on Soft-RoCE: instructions for each';

module.exports = { section: { clock: 'instructions', rows, environment, title, columns: ['Ours', 'UCX'] } };
