// The few rows that stand in the README and in the plot of docs/performance.md. They are read from that page's tables.
const { drawChart } = require('../../dist/bench/chart');

/** The work, the rival, and how the row starts in its section. */
const HEADLINES = [
  ['An echo of 64 bytes on a socket', 'TCP', 'services', 'Echo of 64 bytes, one at a time: with system calls'],
  ['An HTTP request', 'TCP', 'services', 'HTTP keep-alive request: with system calls'],
  ['64 KiB one way on a socket', 'TCP', 'streams', 'One-way writes: with system calls'],
  ['A call of 64 bytes', 'TCP', 'rpc-calls', 'The same with system calls'],
  ['Connect, call and close', 'TCP', 'rpc-calls', 'Connect, call and close'],
  ['`get` of 64 KiB into a Buffer', 'gRPC', 'rpc-large', 'get of 64 KiB'],
  ['`get` of 1 MiB into a Buffer', 'gRPC', 'rpc-large', 'get of 1 MiB'],
  ['A call of 64 bytes, with Soft-RoCE', 'UCX', 'ucx', 'A 64-byte call'],
  ['Posting 1,024 blocks of 64 KiB', 'UCX', 'ucx', 'Instant: 1,024 scattered blocks of 64 KiB'],
  ['4,096 blocks of 4 KiB, with Soft-RoCE', 'C', 'rpc-transfers', '4,096 scattered blocks'],
];

/** `tableOf` gives a section's Markdown. */
function headlinesFrom(tableOf) {
  const rows = HEADLINES.map(([work, rival, section, start]) => {
    const lines = tableOf(section).split('\n');
    const cells = lines.find((line) => line.startsWith(`| ${start}`)).split('|');
    const [ours, theirs, ratio] = cells.slice(2).map((cell) => cell.trim());
    return { work, rival, ours, theirs, ratio };
  });
  const lines = rows.map((row) => `| ${Object.values(row).join(' | ')} |`);
  const table = ['| Work | Against | Ours | Theirs | Ratio |', '| - | - | -: | -: | -: |', ...lines].join('\n');
  const barOf = (series, figure, text = figure) => ({ series, value: Number(figure.replaceAll(',', '')), text });
  const drawing = drawChart({
    title: 'Instructions for the same work',
    headings: ['Each pair has its own scale, and less is better'],
    rows: rows.map(({ work, rival, ours, theirs, ratio }) => ({
      label: work.replaceAll('`', ''),
      cells: [[barOf('rdma-verbs', ours, `${ours} (${ratio})`), barOf(rival, theirs, `${theirs} ${rival}`)]],
    })),
  });
  return { table, drawing };
}

module.exports = { headlinesFrom };
