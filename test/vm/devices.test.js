// Runs in: vm
const { join } = require('node:path');
const { codeOf } = require('../helpers/manual');
const { BOOT_TIMEOUT, checksScript, HANG_LIMIT, readChecks, ROOT, runVm } = require('../helpers/guests');

const ADDRESSES = ['192.0.2.1', '2001:db8::1', '198.51.100.1', '2001:db8:1::1'];
const UNPRIVILEGED = 'setpriv --reuid 65534 --regid 65534 --clear-groups';

const rping = (address) => `
  rping -s -a ${address} -C 3 &
  until rdma resource show cm_id | grep -q LISTEN; do kill -0 $! || exit; done
  rping -c -a ${address} -C 3 -V && wait $!`;

const [workflow] = codeOf('docs/vm.md', 'yaml');
const kvmSteps = [...workflow.matchAll(/run: (.*kvm.*)/g)].map(([, step]) => step.replace('sudo ', ''));

const CHECKS = {
  ...Object.fromEntries(ADDRESSES.map((address) => [address, rping(address)])),
  variables: 'echo $RDMA_VERBS_DEVICE $RDMA_VERBS_ADDRESS $RDMA_VERBS_ADDRESS_SIW0 $RDMA_VERBS_ADDRESS_RXE0',
  unprivileged: `${UNPRIVILEGED} sh -c 'ibv_devinfo && test -w /dev/infiniband/rdma_cm'`,
  multicast: 'ip route get 239.1.2.3',
  defaultRoutes: 'ip -4 route show default && ip -6 route show default',
  interfaces: 'echo $(ls /sys/class/net)',
  cmpxchg16b: `grep -c cx16 /proc/cpuinfo; grep -c 'QEMU TCG' /proc/cpuinfo`,
  size: `nproc && awk '/MemTotal/ { print $2 }' /proc/meminfo`,
  // As on GitHub's runners, others may not open this /dev/kvm. It has the numbers of /dev/null.
  workflow: [
    'set -e',
    ...kvmSteps,
    'mknod -m 660 /dev/kvm c 1 3',
    ...kvmSteps,
    `${UNPRIVILEGED} sh -c 'exec 3<> /dev/kvm'`,
  ].join('; '),

  noRoute: 'sh "$1"',
  noInterface: 'sh "$1" "no such"',
  loopback: 'sh "$1" lo',
  badOption: 'sh "$1" --force',
  notRoot: `${UNPRIVILEGED} sh -s net-rxe < "$1"`,
  add: `ip link add spare up type dummy && ip address add 203.0.113.1/24 dev spare &&
    ip route add default dev spare && sh "$1"`,
  addAgain: 'sh "$1" spare',
  added: rping('203.0.113.1'),
  remove: 'sh "$1" --remove',
  removeAgain: 'sh "$1" spare --remove',
  removeOtherDriver: 'sh "$1" --remove net-siw',
  remaining: 'echo $(ls /sys/class/infiniband)',
};

let checks;
const passed = (output) => ({ status: 0, output });

beforeAll(async () => {
  const options = ['--device', ' SIW, rxe', '--device', 'siw', '--cpus', '3', '--memory', '1024', ...HANG_LIMIT];
  const script = join(ROOT, 'scripts/soft-roce.sh');
  const result = await runVm([...options, '--', 'sh', '-c', checksScript(CHECKS), 'sh', script]);
  expect(result).toMatchObject({ status: 0 });
  checks = readChecks(result.stdout);
}, BOOT_TIMEOUT);

describe('a guest with both drivers', () => {
  test.each(ADDRESSES)('rping passes on %s', (address) => {
    expect(checks[address]).toMatchObject({ status: 0 });
  });

  test('the first device named is the default one', () => {
    expect(checks.variables).toEqual(passed('siw0 198.51.100.1 198.51.100.1 192.0.2.1'));
  });

  test('an unprivileged user can open the devices', () => {
    expect(checks.unprivileged).toMatchObject({ status: 0 });
    expect(checks.unprivileged.output.match(/PORT_ACTIVE/g)).toHaveLength(2);
  });

  test('multicast goes to rxe, and nothing leads out', () => {
    expect(checks.multicast.output).toContain('dev net-rxe');
    expect(checks.defaultRoutes).toEqual(passed(''));
    expect(checks.interfaces).toEqual(passed('lo net-rxe net-siw'));
  });

  test('the kernel keeps clear of cmpxchg16b under emulation, and only there', () => {
    expect(['0\n3', '3\n0']).toContain(checks.cmpxchg16b.output);
  });

  test('it has the CPUs and memory asked for', () => {
    const [cpus, kibibytes] = checks.size.output.split('\n').map(Number);
    expect([cpus, Math.ceil(kibibytes / 2 ** 18)]).toEqual([3, 4]);
  });
});

test('the GitHub Actions job lets its user open /dev/kvm, and goes on where there is none', () => {
  expect(checks.workflow).toEqual(passed(''));
});

describe('soft-roce.sh', () => {
  test("it adds one working device to the default route's interface, however often it runs", () => {
    expect(checks.add).toEqual(passed('rxe1 is on spare, 203.0.113.1.'));
    expect(checks.addAgain).toEqual(checks.add);
    expect(checks.added).toMatchObject({ status: 0 });
  });

  test('it removes that device and no other', () => {
    expect(checks.remove).toEqual(passed(expect.stringContaining('Removed rxe1 from spare.')));
    expect(checks.removeAgain).toEqual(passed('spare has no Soft-RoCE device.'));
    expect(checks.removeOtherDriver).toEqual(passed('net-siw has no Soft-RoCE device.'));
    expect(checks.remaining).toEqual(passed('rxe0 siw0'));
  });

  test.each([
    ['noRoute', 1, 'no default route'],
    ['noInterface', 1, "no interface 'no such'"],
    ['loopback', 1, 'cannot route over lo'],
    ['badOption', 2, "Unknown option '--force'"],
    ['notRoot', 1, 'needs root'],
  ])('it names the cause: %s', (name, status, cause) => {
    expect(checks[name]).toEqual({ status, output: expect.stringContaining(cause) });
  });
});
