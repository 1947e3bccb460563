// `node bind-imports.js [FOLDER]`: makes each name that the compiled library takes from an index a plain constant.
//
// An index exports through getters, and tsc looks a name up at every use, which is too slow for the hot path. Binding
// it once is safe, since imports point one way: an index has loaded whole before anything that imports it goes on.
const { existsSync, readdirSync, readFileSync, writeFileSync } = require('node:fs');
const { dirname, join } = require('node:path');

const IMPORT = /^const (\w+_\d+) = require\("(\.[^"]*)"\);$/gm;

/** Every line keeps its number, and every use its column, so source maps and stack traces still fit. */
function bindImports(file) {
  let source = readFileSync(file, 'utf8');
  for (const [statement, module, specifier] of source.matchAll(IMPORT)) {
    if (!existsSync(join(dirname(file), specifier, 'index.js'))) continue;
    const use = new RegExp(`\\b${module}\\.(\\w+)`, 'g');
    const names = new Set(Array.from(source.matchAll(use), ([, name]) => name));
    const bindings = [...names].map((name) => `${name}: ${module}_${name}`);
    source = source
      .replace(use, `${module}_$1`)
      .replace(statement, `${statement} const { ${bindings.join(', ')} } = ${module};`);
  }
  writeFileSync(file, source);
}

const folder = process.argv[2] ?? join(__dirname, '../dist');
for (const name of readdirSync(folder, { recursive: true })) if (name.endsWith('.js')) bindImports(join(folder, name));
