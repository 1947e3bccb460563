// Runs a program as services are deployed: not root, and with 8 MiB of locked memory.
const { chmodSync, cpSync } = require('node:fs');
const { join } = require('node:path');
const { ROOT, runVm, temporaryFolder } = require('./guests');

const NEEDED = ['package.json', 'dist', 'build/Release/rdma_verbs.node', 'node_modules/node-gyp-build'];

/** Gives a function that takes options for `vm` and the program's arguments, and gives the JSON that it printed. */
function useDeployed(program) {
  const folder = temporaryFolder();
  // The project and Node may be in a home that nobody else can read.
  beforeAll(() => {
    for (const path of [...NEEDED, program])
      cpSync(join(ROOT, path), join(folder, path), { recursive: true, dereference: true });
    cpSync(process.execPath, join(folder, 'node'));
    chmodSync(folder, 0o755);
  });
  return async (options, ...words) => {
    const guest = [...options, '--user', 'nobody', '--memlock', '8M'];
    const { stdout, stderr, status } = await runVm([...guest, '--', './node', program, ...words], { cwd: folder });
    expect({ status, stderr }).toMatchObject({ status: 0 });
    const { user, limit, ...report } = JSON.parse(stdout);
    expect([user, limit]).toEqual([65_534, 8 * 2 ** 20]);
    return report;
  };
}

module.exports = { useDeployed };
