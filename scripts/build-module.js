// Joins dist/ into ES modules in dist/module, which bundlers choose by the "module" condition. Bundled as CommonJS
// into an ES module, the library could not require Node's own modules.
const { mkdirSync, rmSync, writeFileSync } = require('node:fs');
const { basename, join } = require('node:path');
const { build } = require('esbuild');
const manifest = require('../package.json');

const ROOT = join(__dirname, '..');
const OUTPUT = join(ROOT, 'dist/module');
const SOURCES = join(OUTPUT, 'sources');

rmSync(OUTPUT, { recursive: true, force: true });
mkdirSync(SOURCES, { recursive: true });
const entries = Object.values(manifest.exports).filter((entry) => entry.module);
const entryPoints = entries.map((entry) => {
  const path = join(SOURCES, basename(entry.module));
  const names = Object.keys(require(join(ROOT, entry.default)));
  const source = `import all from '../../../${entry.default}'; export default all; export const { ${names} } = all;`;
  writeFileSync(path, source);
  return path;
});

/** Imports binding/copied.js where it is. A require of it would not be followed by the next bundler. */
const keepCopied = {
  name: 'keep-copied',
  setup({ onLoad }) {
    const contents = "export { COPIED_FOLDER } from '../binding/copied.js';";
    onLoad({ filter: /binding\/copied\.js$/ }, () => ({ contents }));
  },
};

void build({
  plugins: [keepCopied],
  external: ['../binding/copied.js'],
  absWorkingDir: ROOT,
  entryPoints,
  outdir: OUTPUT,
  outExtension: { '.js': '.mjs' },
  bundle: true,
  splitting: true,
  format: 'esm',
  platform: 'node',
  // Only Node's own modules are left to require, so the path does not matter.
  banner: { js: "import Module from 'node:module';\nconst require = Reflect.get(Module, 'createRequire')('/');" },
}).then(() => rmSync(SOURCES, { recursive: true }));
