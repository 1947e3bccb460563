// `npm run bench:docs`: puts the rows that `npm run bench` last measured into docs/performance.md, its plot and the README.
// A section with no results keeps its table.
const { existsSync, readFileSync, writeFileSync } = require('node:fs');
const { join } = require('node:path');
const { ROOT, runScript } = require('../setup');
const { PATHS } = require('./build');
const { headlinesFrom } = require('./headlines');
const SECTIONS = require('./sections');
const { tableOf } = require('./tables');

const PAGE = join(ROOT, 'docs/performance.md');
const README = join(ROOT, 'README.md');
/** The sections whose figures a user or a maintainer acts on. The others only guard against a slip. */
const SHOWN = [
  ...[
    'ucx',
    'services',
    'streams',
    'rpc-calls',
    'rpc-large',
    'rpc-pinned',
    'rpc-transfers',
    'rpc-leases',
    'rpc-scaling',
  ],
  ...['mooncake', 'valkey', 'workers', 'stand-in', 'batches', 'latency'],
];

const withBlock = (page, name, parts) =>
  page.replace(new RegExp(`(<!-- ${name} -->)[^]*(<!-- end of ${name} -->)`), (_, start, end) =>
    [start, ...parts, end].join('\n\n'),
  );
const fileOf = (name) => join(PATHS.results, `${name}.json`);
const isMeasured = (name) => existsSync(fileOf(name));
const resultOf = (name) => JSON.parse(readFileSync(fileOf(name), 'utf8'));

runScript(() => {
  const page = readFileSync(PAGE, 'utf8');
  const tableFor = (name) =>
    isMeasured(name) ? tableOf(name, resultOf(name).rows) : page.match(`\\(\`${name}\`\\)\n\n((?:\\|.*\n)+)`)?.[1];
  const [names, missing] = [SHOWN.filter(tableFor), SHOWN.filter((name) => !tableFor(name))];
  const machines = SHOWN.filter(isMeasured).map((name) => resultOf(name).machine);
  if (!names.every(isMeasured)) machines.unshift(...page.match(/^Measured on (.*)\.$/m)[1].split('; '));
  const figures = [
    `Measured on ${[...new Set(machines)].join('; ')}.`,
    ...names.map((name) => `### ${SECTIONS[name].title} (\`${name}\`)\n\n${tableFor(name)}`),
  ];
  if (missing.length > 0) figures.push(`These sections have no figures here: \`${missing.join('`, `')}\`.`);
  const { table, drawing } = headlinesFrom(tableFor);
  writeFileSync(PAGE, withBlock(page, 'figures', figures));
  writeFileSync(README, withBlock(readFileSync(README, 'utf8'), 'headlines', [table]));
  writeFileSync(join(ROOT, 'docs/performance.svg'), drawing);
});
