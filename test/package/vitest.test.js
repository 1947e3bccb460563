// Runs in: portable
// vitest compiles its config file into node_modules, and keeps its results there.
const { lstatSync, readdirSync, writeFileSync } = require('node:fs');
const { join } = require('node:path');
const { install } = require('../helpers/packing');
const { runVm, temporaryFolder } = require('../helpers/guests');
const { portableTarball } = require('./tarball');

jest.setTimeout(1_500_000);

const project = temporaryFolder();
const FILES = {
  'vitest.config.mts': `
    import { defineConfig } from 'vitest/config';
    export default defineConfig({ test: { include: ['*.check.mts'], testTimeout: 60_000 } });`,
  'write.check.mts': `
    import { openDevice } from 'rdma-verbs';
    import { expect, test } from 'vitest';

    test('a write arrives', async () => {
      const device = openDevice();
      const domain = device.createProtectionDomain();
      const [a, b] = [domain.createQueuePair(), domain.createQueuePair()];
      a.connect(b.endpoint);
      b.connect(a.endpoint);
      const target = domain.allocate(6, { remoteWrite: true });
      await a.write(domain.register(Buffer.alloc(6, 'vitest')), target.remote());
      expect([device.name, String(target.buffer)]).toEqual(['rxe0', 'vitest']);
      device.close();
    });`,
};

/** Any change to a file or a folder moves its ctime. */
const snapshot = () =>
  ['.', ...readdirSync(project, { recursive: true })].map(
    (path) => `${path} ${lstatSync(join(project, path)).ctimeMs}`,
  );

test('vitest with a config file passes under vm with no options, and changes nothing on the host', async () => {
  install(project, '--ignore-scripts', portableTarball(), 'vitest@4');
  for (const [name, contents] of Object.entries(FILES)) writeFileSync(join(project, name), contents);
  const before = snapshot();
  const env = { ...process.env, NO_COLOR: '1', NODE_EXTRA_CA_CERTS: undefined };
  const root = join(project, 'node_modules/rdma-verbs');
  const result = await runVm(['--', 'node_modules/.bin/vitest', 'run'], { root, cwd: project, env });
  expect(result).toMatchObject({ status: 0, stdout: expect.stringMatching(/Tests +1 passed \(1\)/) });
  expect(snapshot()).toEqual(before);
});
