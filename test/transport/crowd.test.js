// Runs in: vm
// As services are deployed: not root, and with 8 MiB of locked memory, which holds about 34 sockets.
const { chmodSync, cpSync } = require('node:fs');
const { join } = require('node:path');
const { BOOT_TIMEOUT, ROOT, runVm, temporaryFolder } = require('../helpers/guests');

const NEEDED = [
  'package.json',
  'dist',
  'build/Release/rdma_verbs.node',
  'node_modules/node-gyp-build',
  'test/transport/crowd.js',
];
const folder = temporaryFolder();

test(
  "100 'auto' HTTP clients at once, and 40 peers, are all served, by RDMA as far as the locked memory goes",
  async () => {
    // The project and Node may be in a home that nobody else can read.
    for (const path of NEEDED) cpSync(join(ROOT, path), join(folder, path), { recursive: true, dereference: true });
    cpSync(process.execPath, join(folder, 'node'));
    chmodSync(folder, 0o755);

    const guest = ['--cpus', '1', '--user', 'nobody', '--memlock', '8M'];
    const { stdout, stderr, status } = await runVm([...guest, '--', './node', 'test/transport/crowd.js'], {
      cwd: folder,
    });
    expect({ status, stderr }).toMatchObject({ status: 0 });
    const { user, limit, ...kinds } = JSON.parse(stdout);
    expect([user, limit]).toEqual([65_534, 8 * 2 ** 20]);
    const served = Object.entries(kinds).map(([kind, { rdma, tcp }]) => [kind, rdma + tcp]);
    expect(Object.fromEntries(served)).toEqual({ peers: 40, smallClients: 100, clients: 100 });
  },
  BOOT_TIMEOUT,
);
