// Runs in: unit
// Compiles the manual's snippets, and programs that must not compile, against the declarations that ship.
const { mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } = require('node:fs');
const { join, relative } = require('node:path');
const typescript = require('typescript');
const { GUIDES } = require('../helpers/manual');
const { ROOT } = require('../helpers/processes');

const FOLDER = join(ROOT, 'build/snippets');
/** The programs of these pages are plain JavaScript, which other tests run. */
const PAGES = GUIDES.filter(
  (page) => !['README.md', 'docs/tutorial.md', 'docs/services.md', 'docs/statistics.md'].includes(page),
);
/** Parameters without a type, which JavaScript cannot give. */
const UNTYPED_PARAMETER = [7006, 7031];
const PROGRAMS = [
  'snippet-context.d.ts',
  'refusals.mts',
  'rpc-refusals.mts',
  'rpc-values.mts',
  '../../examples/block-store/client.mts',
];
const read = (path) => readFileSync(join(ROOT, path), 'utf8');

test('every snippet compiles, and the types refuse what cannot work', () => {
  rmSync(FOLDER, { recursive: true, force: true });
  mkdirSync(FOLDER, { recursive: true });
  const snippets = PAGES.flatMap((page) =>
    [...read(page).matchAll(/```(js|ts)\n(.*?)```/gs)].map(([, language, code], index) => {
      const file = join(FOLDER, `${page.replace(/\W/g, '-')}-${index}.m${language}`);
      writeFileSync(file, code);
      return file;
    }),
  );
  expect(snippets.length).toBeGreaterThan(20);

  const options = {
    strict: true,
    noEmit: true,
    checkJs: true,
    useUnknownInCatchVariables: false,
    module: 'node16',
    target: 'es2022',
    types: ['node'],
  };
  const program = typescript.createProgram(
    [...snippets, ...PROGRAMS.map((path) => join(__dirname, path))],
    typescript.convertCompilerOptionsFromJson(options, ROOT).options,
  );
  const ours = program.getSourceFiles().filter(({ fileName }) => !fileName.includes('/node_modules/'));
  const problems = ours
    .flatMap((file) => [...program.getSyntacticDiagnostics(file), ...program.getSemanticDiagnostics(file)])
    .filter(({ file, code }) => !(file.fileName.endsWith('.mjs') && UNTYPED_PARAMETER.includes(code)))
    .map(
      ({ file, messageText }) =>
        `${relative(ROOT, file.fileName)}: ${typescript.flattenDiagnosticMessageText(messageText, ' ')}`,
    );
  expect(problems).toEqual([]);
});

test('the public API has no any', () => {
  for (const name of readdirSync(join(ROOT, 'api'))) expect(read(`api/${name}`)).not.toMatch(/\bany\b/);
});

test("the README's example is examples/hello.mjs", () => {
  expect(read('README.md')).toContain(read('examples/hello.mjs'));
});
