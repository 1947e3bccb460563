// Reads the manual's pages, and the programs and commands in them.
const { readdirSync, readFileSync, writeFileSync } = require('node:fs');
const { join } = require('node:path');
const { ROOT } = require('./processes');

const FENCED = /^ *```(\w*)\n(.*?)^ *```$/gms;

const pagesIn = (folder) =>
  readdirSync(join(ROOT, folder))
    .filter((name) => name.endsWith('.md'))
    .map((name) => `${folder}/${name}`);

/** The pages that are written, and not generated. */
const GUIDES = ['README.md', ...pagesIn('docs')];
const REFERENCE = pagesIn('docs/reference');

const read = (page) => readFileSync(join(ROOT, page), 'utf8');
const blocksOf = (page) => [...read(page).matchAll(FENCED)].map(([, language, code]) => ({ language, code }));
const codeOf = (page, wanted) => blocksOf(page).flatMap(({ language, code }) => (language === wanted ? [code] : []));
const examplesOf = (page) => blocksOf(page).flatMap(({ language, code }) => (/^[jt]s$/.test(language) ? [code] : []));
const proseOf = (page) => read(page).replace(FENCED, '');

/** The words after `rdma-verbs`, of each line that runs one of these commands. */
function commandsOf(page, ...names) {
  const lines = codeOf(page, 'sh').flatMap((script) => [...script.matchAll(/^(?:npx )?rdma-verbs ([^#\n]*)/gm)]);
  return lines.map(([, words]) => words.trim().split(' ')).filter(([name]) => names.includes(name));
}

/** What an example says that it prints, in the comment after each `console.log`. */
const promisedOutput = (code) => [...code.matchAll(/console\.log\(.*; \/\/ (.*\n)/g)].map(([, line]) => line).join('');

const TUTORIAL = 'docs/tutorial.md';
const IN_GUEST = /^npx rdma-verbs vm (.*?)-- (.*?)(?: +#.*)?$/m;

function stepOf(script, output) {
  const [line, options, command] = IN_GUEST.exec(script);
  return { line, command, output, bothGuests: options.includes('--guests 2') };
}

const [, ...tutorialScripts] = codeOf(TUTORIAL, 'sh');
const [, exampleScript] = codeOf('README.md', 'sh');
const examples = codeOf('README.md', 'js').map((code, index) => ({ file: `example-${index}.mjs`, code }));
const counters = { file: 'counters.mjs', code: codeOf('docs/fabric.md', 'js')[0] };
const exampleStep = (file, output) => stepOf(exampleScript.replaceAll('example.mjs', file), output);

/** Each command that a reader gives to `vm`, with what its output must contain. */
const STEPS = [
  ...tutorialScripts.map((script, index) => stepOf(script, codeOf(TUTORIAL, 'text')[index])),
  ...examples.map(({ file, code }) => exampleStep(file, promisedOutput(code))),
  { ...exampleStep(counters.file, ' packets sent, '), needsCounters: true },
];

/** Saves the programs that the steps run. The tutorial names each in its first line. */
function savePrograms(folder) {
  const programs = codeOf(TUTORIAL, 'js').map((code) => ({ file: /^\/\/ (\S+)\n/.exec(code)[1], code }));
  for (const { file, code } of [...programs, ...examples, counters]) writeFileSync(join(folder, file), code);
}

module.exports = {
  blocksOf,
  codeOf,
  commandsOf,
  examplesOf,
  GUIDES,
  IN_GUEST,
  promisedOutput,
  proseOf,
  REFERENCE,
  savePrograms,
  STEPS,
  TUTORIAL,
};
