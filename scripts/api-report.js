// Checks the public API against the reports in api/, or with --update rewrites them.
const { join } = require('node:path');
const { Extractor, ExtractorConfig } = require('@microsoft/api-extractor');

const ROOT = join(__dirname, '..');
const ENTRIES = {
  'rdma-verbs': 'index',
  'rdma-verbs-net': 'net/public',
  'rdma-verbs-rpc': 'rpc/public',
  'rdma-verbs-fabric': 'fabric/public',
  'rdma-verbs-valkey': 'valkey/public',
  'rdma-verbs-mooncake': 'mooncake/public',
  'rdma-verbs-bench': 'bench/public',
};
const silent = { logLevel: 'none', addToApiReportFile: false };

for (const [name, entry] of Object.entries(ENTRIES)) {
  const configObject = {
    projectFolder: ROOT,
    mainEntryPointFilePath: join(ROOT, `dist/${entry}.d.ts`),
    compiler: { tsconfigFilePath: join(ROOT, 'tsconfig.json') },
    newlineKind: 'lf',
    apiReport: {
      enabled: true,
      reportFileName: name,
      reportFolder: join(ROOT, 'api'),
      reportTempFolder: join(ROOT, 'build/api'),
    },
    messages: {
      extractorMessageReporting: {
        default: silent,
        'ae-undocumented': { logLevel: 'error', addToApiReportFile: false },
        // The other entry points use types that the main one exports.
        'ae-forgotten-export': entry === 'index' ? { logLevel: 'error', addToApiReportFile: false } : silent,
      },
      tsdocMessageReporting: { default: silent },
    },
  };
  const config = ExtractorConfig.prepare({ configObject, packageJsonFullPath: join(ROOT, 'package.json') });
  if (!Extractor.invoke(config, { localBuild: process.argv.includes('--update') }).succeeded) {
    console.error(
      `The API of ${name} is undocumented or has changed. If the change is meant, run \`npm run generate\`.`,
    );
    process.exitCode = 1;
  }
}
