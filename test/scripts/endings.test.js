// Runs in: unit
// How a run of jest ends when its tests leave something open. Each case is a jest of its own, with a short limit.
const { mkdtempSync, rmSync, writeFileSync } = require('node:fs');
const { tmpdir } = require('node:os');
const { join } = require('node:path');
const { projects, reporters } = require('../../jest.config');
const { ROOT, startNode } = require('../helpers/processes');

const LISTEN = "require('node:net').createServer().listen(0, '127.0.0.1')";

async function runJest(bodies, closingLimit) {
  const rootDir = mkdtempSync(join(tmpdir(), 'rdma-verbs-endings-'));
  const located = (path) => path.replace('<rootDir>', ROOT);
  const config = {
    rootDir,
    transform: {},
    cacheDirectory: join(rootDir, 'cache'),
    testEnvironment: located(projects[0].testEnvironment),
    testEnvironmentOptions: { closingLimit },
    reporters: reporters.map(located),
    maxWorkers: Object.keys(bodies).length,
    watchman: false,
  };
  for (const [name, body] of Object.entries(bodies)) {
    writeFileSync(join(rootDir, `${name}.test.js`), `test('${name}', () => { ${body} });`);
  }
  try {
    return await startNode([require.resolve('jest/bin/jest'), '--config', JSON.stringify(config)]).done;
  } finally {
    rmSync(rootDir, { recursive: true });
  }
}

test.concurrent('a file that passes but leaves a server open fails, and is named', async () => {
  const { status, stderr } = await runJest({ leaky: LISTEN, tidy: '' }, 1000);
  expect(stderr).toMatch(/FAIL .*leaky\.test\.js[^]*left something open[^]*TCPServerWrap/);
  expect(stderr).toMatch('2 passed, 2 total');
  expect(status).toBe(1);
});

test.concurrent('a run whose test has failed ends without waiting for what that left open', async () => {
  const { status, stderr } = await runJest({ failing: `${LISTEN}; throw new Error('As planned');` }, 1_000_000);
  expect(stderr).toMatch('As planned');
  expect(status).toBe(1);
});
