// `npm run bench:docs`: puts the rows that `npm run bench` last measured into docs/performance.md and its plot.
// A section with no results keeps its table.
const { existsSync, readFileSync, writeFileSync } = require('node:fs');
const { join } = require('node:path');
const { ROOT, runScript } = require('../setup');
const { PATHS } = require('./build');
const { plot } = require('./plot');
const SECTIONS = require('./sections');
const { tableOf } = require('./tables');

const PAGE = join(ROOT, 'docs/performance.md');
const GENERATED = /(<!-- figures -->)[^]*(<!-- end of figures -->)/;
const PLOTTED = ['stand-in', 'batches', 'latency'];

const fileOf = (name) => join(PATHS.results, `${name}.json`);
const isMeasured = (name) => existsSync(fileOf(name));
const resultOf = (name) => JSON.parse(readFileSync(fileOf(name), 'utf8'));

runScript(() => {
  const page = readFileSync(PAGE, 'utf8');
  const tableFor = (name) =>
    isMeasured(name) ? tableOf(name, resultOf(name).rows) : page.match(`\\(\`${name}\`\\)\n\n((?:\\|.*\n)+)`)?.[1];
  const all = Object.keys(SECTIONS);
  const [names, missing] = [all.filter(tableFor), all.filter((name) => !tableFor(name))];
  const machines = all.filter(isMeasured).map((name) => resultOf(name).machine);
  if (!names.every(isMeasured)) machines.unshift(...page.match(/^Measured on (.*)\.$/m)[1].split('; '));
  const figures = [
    `Measured on ${[...new Set(machines)].join('; ')}.`,
    ...names.map((name) => `### ${SECTIONS[name].title} (\`${name}\`)\n\n${tableFor(name)}`),
  ];
  if (missing.length > 0) figures.push(`These sections have no figures here: \`${missing.join('`, `')}\`.`);
  writeFileSync(
    PAGE,
    page.replace(GENERATED, (_, start, end) => [start, ...figures, end].join('\n\n')),
  );

  if (!PLOTTED.every(isMeasured)) return;
  const panels = PLOTTED.map((name) => ({
    title: SECTIONS[name].title,
    rows: resultOf(name).rows,
    relative: name !== 'stand-in',
  }));
  writeFileSync(join(ROOT, 'docs/performance.svg'), plot(panels));
});
