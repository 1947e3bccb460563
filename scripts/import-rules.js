// An ESLint rule for the shape of lib/: imports point one way and go through indexes, and folders and cycles are small.
const { existsSync, readdirSync, readFileSync } = require('node:fs');
const { basename, dirname, join, relative, sep } = require('node:path');
const { preProcessFile } = require('typescript');

const LIB = join(__dirname, '../lib');
const MOST_FILES = 18;
const LARGEST_CYCLE = 12;

const isWithin = (folder, path) => folder === '.' || path === folder || path.startsWith(folder + sep);

/** The file that a relative import names, from lib/ on. */
function resolve(file, specifier) {
  const path = join(dirname(file), specifier);
  return existsSync(join(LIB, `${path}.ts`)) ? `${path}.ts` : join(path, 'index.ts');
}

/** What each file imports, types included, and the same for folders. */
function readGraphs() {
  const [files, folders] = [new Map(), new Map()];
  for (const file of readdirSync(LIB, { recursive: true }).filter((name) => name.endsWith('.ts'))) {
    const specifiers = preProcessFile(readFileSync(join(LIB, file), 'utf8')).importedFiles.map(
      ({ fileName }) => fileName,
    );
    const targets = specifiers.filter((name) => name.startsWith('.')).map((name) => resolve(file, name));
    files.set(file, targets);
    folders.set(dirname(file), [...(folders.get(dirname(file)) ?? []), ...targets.map(dirname)]);
  }
  return { files, folders };
}

function reachable(graph, start) {
  const seen = new Set(graph.get(start));
  for (const node of seen) for (const next of graph.get(node) ?? []) seen.add(next);
  return seen;
}

let graphs;

/** What is wrong with one import, if anything. `allowed` lists what some folders may use. */
function faultOf(file, target, allowed) {
  const [from, to] = [dirname(file), dirname(target)];
  if (from === to) return undefined;
  if (basename(target) !== 'index.ts' || !isWithin(dirname(to), from))
    return `Import ${to} through its outermost index.`;
  for (const [folder, usable] of Object.entries(allowed)) {
    const isSibling = dirname(to) === dirname(folder) && to !== folder;
    if (isWithin(folder, from) && isSibling && !usable.includes(basename(to)))
      return `${folder} must not depend on ${to}.`;
  }
  return reachable(graphs.folders, to).has(from)
    ? `${to} depends on ${from}, so this import points the wrong way.`
    : undefined;
}

module.exports = {
  meta: { schema: [{ type: 'object' }] },
  create(context) {
    graphs ??= readGraphs();
    const file = relative(LIB, context.filename);
    const report = (node, message) => message && context.report({ node, message });
    const check = (node, specifier) =>
      specifier?.startsWith('.') && report(node, faultOf(file, resolve(file, specifier), context.options[0]));
    return {
      'ImportDeclaration, ExportAllDeclaration, ExportNamedDeclaration, ImportExpression': (node) =>
        check(node, node.source?.value),
      TSImportType: (node) => check(node, node.source?.value),
      Program(node) {
        const { files } = graphs;
        const siblings = [...files.keys()].filter((other) => dirname(other) === dirname(file)).length;
        if (siblings > MOST_FILES) report(node, `Its folder has ${siblings} files, and may have ${MOST_FILES}.`);
        const cycle = [...reachable(files, file)].filter((other) => reachable(files, other).has(file)).length;
        if (cycle > LARGEST_CYCLE)
          report(node, `It is in an import cycle of ${cycle} files, and ${LARGEST_CYCLE} is the most.`);
      },
    };
  },
};
