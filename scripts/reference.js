// Writes docs/reference from the declarations in dist, a page for each entry point. With --check it only compares.
const { existsSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } = require('node:fs');
const { tmpdir } = require('node:os');
const { join } = require('node:path');
const { exports: entryPoints, name } = require('../package.json');
const { ROOT, runScript } = require('./setup');

const FOLDER = join(ROOT, 'docs/reference');
const sourceOf = (types) => join(ROOT, types.replace('dist', 'lib').replace('.d.ts', '.ts'));
/** The name that users import, by the file of its declarations. */
const MODULES = new Map(
  Object.entries(entryPoints)
    .filter(([, { types }]) => types !== undefined && existsSync(sourceOf(types)))
    .map(([path, { types }]) => [join(ROOT, types), join(name, path)]),
);

const OPTIONS = {
  entryPoints: [...MODULES.keys()],
  name: 'API reference',
  plugin: ['typedoc-plugin-markdown'],
  router: 'module',
  flattenOutputFiles: true,
  readme: 'none',
  logLevel: 'Warn',
  // tsc has checked the source, and the API reports check what is exported.
  skipErrorChecking: true,
  validation: { notExported: false },
  // What Node's classes hand down is in Node's manual.
  excludeExternals: true,
  disableSources: true,
  groupOrder: ['Functions', 'Variables', 'Classes', 'Interfaces', 'Type Aliases', '*'],
  // Its numbering of headings that repeat is not GitHub's, so links need anchors of their own.
  useHTMLAnchors: true,
  anchorPrefix: 'api-',
  hidePageHeader: true,
  hideBreadcrumbs: true,
  useCodeBlocks: true,
  expandObjects: true,
  expandParameters: true,
  indexFormat: 'table',
  parametersFormat: 'table',
  propertiesFormat: 'table',
  typeDeclarationFormat: 'table',
  tableColumnSettings: { hideInherited: true, hideOverrides: true, hideSources: true },
};

async function writePages(out, scratch) {
  const { Application, Converter, TSConfigReader } = await import('typedoc');
  const tsconfig = join(scratch, 'tsconfig.json');
  const compilerOptions = { rootDir: ROOT, typeRoots: [join(ROOT, 'node_modules/@types')] };
  const project = { extends: join(ROOT, 'tsconfig.json'), compilerOptions, files: OPTIONS.entryPoints, include: [] };
  writeFileSync(tsconfig, JSON.stringify(project));
  const application = await Application.bootstrapWithPlugins({ ...OPTIONS, tsconfig, out }, [new TSConfigReader()]);
  application.converter.on(Converter.EVENT_RESOLVE_BEGIN, ({ project }) => {
    project.children.forEach((module, index) => (module.name = [...MODULES.values()][index]));
  });
  await application.generateOutputs(await application.convert());
  if (application.logger.hasErrors()) throw new Error('typedoc could not write the reference.');
}

const contentsOf = (folder) => readdirSync(folder).map((page) => page + readFileSync(join(folder, page), 'utf8'));

runScript(async ([flag]) => {
  const scratch = mkdtempSync(join(tmpdir(), 'rdma-verbs-reference-'));
  try {
    const out = flag === '--check' ? join(scratch, 'pages') : FOLDER;
    await writePages(out, scratch);
    if (contentsOf(out).join() !== contentsOf(FOLDER).join()) {
      throw new Error('docs/reference is not current. Run `npm run generate`.');
    }
  } finally {
    rmSync(scratch, { recursive: true });
  }
});
