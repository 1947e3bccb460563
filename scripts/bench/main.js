// `npm run bench [-- SECTION...]`: sets up, measures, prints tables, and keeps the rows for `npm run bench:docs`.
const { spawn } = require('node:child_process');
const { once } = require('node:events');
const { mkdirSync, writeFileSync } = require('node:fs');
const { availableParallelism, cpus } = require('node:os');
const { join } = require('node:path');
const { text } = require('node:stream/consumers');
const { OFFLINE, ROOT, runScript, setup } = require('../setup');
const { buildBench, PATHS } = require('./build');

const SECTION_LIMIT_SECONDS = 3600;
const GUEST_FLAGS = { instructions: ['--count-instructions'], guest: [] };

function chooseSections(words, names) {
  const chosen = words.map((written) => {
    const name = written.trim().toLowerCase();
    if (names.includes(name)) return name;
    throw new Error(`There is no section '${written}'. Choose from: ${names.join(', ')}.`);
  });
  return words.length === 0 ? names : names.filter((name) => chosen.includes(name));
}

async function rowsOf(name, { clock, environment }) {
  const variables = Object.entries(environment?.() ?? {}).map((entry) => entry.join('='));
  const direct = [join(__dirname, 'sections.js'), name];
  const inGuest = (flags) => [
    'dist/cli/main.js',
    'vm',
    ...flags,
    '--timeout',
    SECTION_LIMIT_SECONDS,
    '--',
    'env',
    ...variables,
    process.execPath,
  ];
  const words = clock === 'host' ? direct : [...inGuest(GUEST_FLAGS[clock]), ...direct];
  const child = spawn(process.execPath, words.map(String), {
    cwd: ROOT,
    env: OFFLINE,
    stdio: ['ignore', 'pipe', 'inherit'],
  });
  const [lines, [status]] = await Promise.all([text(child.stdout), once(child, 'close')]);
  if (status !== 0) throw new Error(`The section ${name} ended with status ${status}.`);
  return lines
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line));
}

runScript(async (words) => {
  setup('bench');
  // These load the library, so they have to wait for the build.
  const [SECTIONS, { tableOf }] = [require('./sections'), require('./tables')];
  const names = chooseSections(words, Object.keys(SECTIONS));
  buildBench();
  mkdirSync(PATHS.results, { recursive: true });
  const machine = `${availableParallelism()} cores of ${cpus()[0].model.trim()}, Node ${process.versions.node}`;

  let status = 0;
  const runAll = async (waiting) => {
    for (let name; (name = waiting.shift());) {
      console.error(`bench: measuring ${name}`);
      const began = performance.now();
      try {
        const rows = await rowsOf(name, SECTIONS[name]);
        writeFileSync(join(PATHS.results, `${name}.json`), JSON.stringify({ machine, rows }));
        const seconds = Math.round((performance.now() - began) / 1000);
        console.log(`\n${SECTIONS[name].title} (${name}, ${seconds} s)\n\n${tableOf(name, rows)}\n`);
      } catch (error) {
        console.error(error.message);
        status = 1;
      }
    }
  };
  // Counts do not depend on what else is running. Times do, so those sections run alone.
  const counted = names.filter((name) => SECTIONS[name].clock === 'instructions');
  const timed = names.filter((name) => !counted.includes(name));
  await Promise.all(Array.from({ length: Math.min(availableParallelism(), 3) }, () => runAll(counted)));
  await runAll(timed);
  return status;
});
