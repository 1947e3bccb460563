// Rewrites the table in docs/features.md from the probes that `npm test -- --all` ran. A guest that has not run keeps
// its column.
const { existsSync, readFileSync, writeFileSync } = require('node:fs');
const { join } = require('node:path');
const { FEATURES } = require('../dist/verbs');

const PAGE = join(__dirname, '../docs/features.md');
const COLUMNS = {
  'rxe-6.1': 'rxe, Linux 6.1',
  rxe: 'rxe, Linux 6.12',
  'rxe-new-library': 'rxe, 6.12, rdma-core 65',
  siw: 'siw, Linux 6.12',
};
const WORDS = { supported: 'yes', unsupported: 'no', unknown: 'unknown' };

const page = readFileSync(PAGE, 'utf8');
const rowsNow = page.split('\n').map((line) => line.split('|').map((cell) => cell.trim()));

function row(name, summary) {
  const cells = Object.keys(COLUMNS).map((profile, column) => {
    const report = join(__dirname, `../build/reports/features-${profile}.json`);
    if (!existsSync(report)) return rowsNow.find((cells) => cells[1] === `\`${name}\``)?.[3 + column] ?? '';
    const result = JSON.parse(readFileSync(report, 'utf8'))[name];
    return WORDS[result.status] ?? result;
  });
  return [`\`${name}\``, summary, ...cells];
}

const heading = ['Feature', 'Meaning', ...Object.values(COLUMNS)];
const table = [
  heading,
  heading.map(() => '---'),
  ...Object.entries(FEATURES).map(([name, { summary }]) => row(name, summary)),
  row('maxInlineBytes', 'The largest inline size'),
].map((cells) => `| ${cells.join(' | ')} |`);
writeFileSync(PAGE, page.replace(/(<!-- generated -->).*(<!-- end -->)/s, `$1\n\n${table.join('\n')}\n\n$2`));
