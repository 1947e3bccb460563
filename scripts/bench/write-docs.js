// `npm run bench:docs`: puts the rows that `npm run bench` last measured into docs/performance.md and its plot.
const { existsSync, readFileSync, writeFileSync } = require('node:fs');
const { join } = require('node:path');
const { ROOT, runScript } = require('../setup');
const { PATHS } = require('./build');
const { plot } = require('./plot');
const SECTIONS = require('./sections');
const { tableOf } = require('./tables');

const PAGE = join(ROOT, 'docs/performance.md');
const GENERATED = /(<!-- figures -->)[^]*(<!-- end of figures -->)/;

const fileOf = (name) => join(PATHS.results, `${name}.json`);

function resultOf(name) {
  const file = fileOf(name);
  if (!existsSync(file)) throw new Error(`The section ${name} has no results. Run \`npm run bench -- ${name}\`.`);
  return JSON.parse(readFileSync(file, 'utf8'));
}

runScript(() => {
  const names = Object.keys(SECTIONS).filter((name) => existsSync(fileOf(name)));
  const missing = Object.keys(SECTIONS).filter((name) => !names.includes(name));
  const machines = new Set(names.map((name) => resultOf(name).machine));
  const figures = [
    `Measured on ${[...machines].join('; ')}.`,
    ...names.map((name) => `### ${SECTIONS[name].title} (\`${name}\`)\n\n${tableOf(name, resultOf(name).rows)}`),
  ];
  if (missing.length > 0) figures.push(`These sections have no figures here: \`${missing.join('`, `')}\`.`);
  const page = readFileSync(PAGE, 'utf8');
  writeFileSync(
    PAGE,
    page.replace(GENERATED, (_, start, end) => [start, ...figures, end].join('\n\n')),
  );

  const panels = ['stand-in', 'batches', 'latency'].map((name) => ({
    title: SECTIONS[name].title,
    rows: resultOf(name).rows,
    relative: name !== 'stand-in',
  }));
  writeFileSync(join(ROOT, 'docs/performance.svg'), plot(panels));
});
