// An arm64 guest with Soft-RoCE and 16 KiB pages, made of Debian's packages. It has no network.
const { closeSync, readdirSync, readFileSync } = require('node:fs');
const { join } = require('node:path');
const { openInitramfs } = require('../../dist/vm/initramfs');
const { extractModules, readModules } = require('../../dist/vm/modules');
const { prepareTools } = require('../../dist/vm/tools');
const { fromDebian } = require('../../scripts/downloads');
const { start } = require('../helpers/processes');

const ADDRESS = '192.0.2.1';
const PACKAGES = [
  'linux-image-arm64-16k',
  'busybox-static',
  'iproute2',
  'ibverbs-providers',
  'librdmacm1t64',
  'nodejs',
];
const MODULES = ['virtio_pci', '9pnet_virtio', '9p', 'dummy', 'ib_uverbs', 'rdma_ucm', 'crc32_generic', 'rdma_rxe'];

const initScript = (modules) => `#!/busybox sh
set -e
/busybox mkdir -p /bin /debian /proc /sys /project
/busybox --install -s /bin
export PATH=/bin:/usr/bin RDMA_VERBS_ADDRESS=${ADDRESS}
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mkdir /dev/shm
${modules.map((name) => `insmod /${name}.ko`).join('\n')}
for share in debian project; do mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000,cache=loose,ro $share /$share; done
ln -s /debian/usr /debian/etc /debian/usr/lib /
ip link set lo up
ip link set dummy0 up
ip address add ${ADDRESS}/24 dev dummy0
rdma link add rxe0 type rxe netdev dummy0
cd /project
echo BEGIN
sh /script || true
echo END
poweroff -f
`;

/** Runs a shell script in a project's folder, and returns what it printed. `scratch` is an empty folder. */
async function runOnArm64(project, script, scratch) {
  const root = fromDebian('trixie', 'arm64', PACKAGES);
  const [release] = readdirSync(join(root, 'usr/lib/modules'));
  await extractModules(join(root, 'usr/lib/modules', release), scratch, await prepareTools());
  const modules = readModules(MODULES, [scratch]);
  const initramfs = openInitramfs([
    ['init', Buffer.from(initScript([...modules.keys()]))],
    ['script', Buffer.from(script)],
    ['busybox', readFileSync(join(root, 'usr/bin/busybox'))],
    ...[...modules].map(([name, contents]) => [`${name}.ko`, contents]),
  ]);
  const share = (tag, path) => [
    ...['-fsdev', `local,id=${tag},path=${path.replaceAll(',', ',,')},security_model=none,readonly=on`],
    ...['-device', `virtio-9p-pci,fsdev=${tag},mount_tag=${tag}`],
  ];
  const words = [
    ['-nodefaults', '-no-user-config', '-no-reboot', '-display', 'none', '-nic', 'none', '-serial', 'stdio'],
    ['-machine', 'virt', '-accel', 'tcg', '-cpu', 'neoverse-n1', '-m', '2048'],
    ['-kernel', join(root, `boot/vmlinuz-${release}`), '-initrd', '/proc/self/fd/3'],
    ['-append', 'console=ttyAMA0 loglevel=1 oops=panic panic=-1 mitigations=off cryptomgr.notests'],
    share('debian', root),
    share('project', project),
  ].flat();
  const qemu = start('qemu-system-aarch64', words, { stdio: ['ignore', 'pipe', 'pipe', initramfs], timeout: 600_000 });
  closeSync(initramfs);
  const { stdout, stderr } = await qemu.done;
  const [, output] = /BEGIN\n(.*)END\n/s.exec(stdout.replaceAll('\r', '')) ?? [];
  if (output === undefined) throw new Error(`The arm64 guest failed:\n${stdout}${stderr}`);
  return output;
}

module.exports = { runOnArm64 };
