import { hostname } from 'node:os';
import { Folders } from './folders';
import { networkEnvironment, networkScript } from './network';
import { Settings } from './settings';
import { SYSTEM_PATH } from './tools';

/** The guest's virtio serial ports, numbered from 1 in this order. The kernel's console is separate. */
export const PORTS = ['control', 'input', 'output', 'errors'] as const;
type Port = (typeof PORTS)[number];

const NINE_P = 'trans=virtio,version=9p2000.L,msize=512000';

const quote = (text: string): string => `'${text.replaceAll("'", `'\\''`)}'`;
const portName = (name: Port): string => `vport*p${PORTS.indexOf(name) + 1}`;
const port = (name: Port): string => `/dev/${portName(name)}`;

// `/host` is the host's root as it is; `/guest` is what the command sees.
const inHost = (path: string): string => quote(`/host${path}`);
const inGuest = (path: string): string => quote(`/guest${path}`);

function overlayScript(path: string, index: number): string[] {
  const [lower, upper, work] = ['lower', 'upper', 'work'].map((part) => `/layers/${part}${index}`);
  return [
    `mkdir -m 1777 ${lower} ${upper} ${work}`,
    // Bound to a plain name first, because mount options cannot hold every path.
    `mount -o bind ${inHost(path)} ${lower}`,
    `mount -t overlay -o lowerdir=${lower},upperdir=${upper},workdir=${work} overlay ${inGuest(path)}`,
  ];
}

function mountScript({ working, scratch, writable }: Folders): string[] {
  const underScratch = [...scratch, '/dev/shm'].some((folder) => working.startsWith(`${folder}/`));
  return [
    'mkdir /host /guest /layers',
    `mount -t 9p -o ${NINE_P},cache=loose,ro root /host`,
    'mount -o bind /host /guest',
    'mount -t proc proc /guest/proc',
    'mount -t sysfs sysfs /guest/sys',
    'mount -o bind /dev /guest/dev',
    'mkdir /dev/shm /dev/pts',
    'mount -t tmpfs tmpfs /guest/dev/shm',
    'mount -t devpts devpts /guest/dev/pts',
    'ln -s /proc/self/fd /dev/fd',
    ...['stdin', 'stdout', 'stderr'].map((name, descriptor) => `ln -s fd/${descriptor} /dev/${name}`),
    'mount -t tmpfs tmpfs /layers',
    ...[...new Set(underScratch ? [...scratch, working] : scratch)].sort().flatMap((path, index) => [
      `mkdir -p ${inGuest(path)}`,
      // The working folder stays read-only, so that a result written there is refused and not silently lost.
      ...(scratch.includes(path) ? overlayScript(path, index) : [`mount -o bind ${inHost(path)} ${inGuest(path)}`]),
    ]),
    ...writable.flatMap((path, index) => [
      `mkdir -p ${inGuest(path)}`,
      `mount -t 9p -o ${NINE_P},cache=mmap writable${index} ${inGuest(path)}`,
    ]),
  ];
}

function commandLine(settings: Settings, folders: Folders, guest: number): string {
  const environment = { ...process.env, ...networkEnvironment(settings, guest) };
  const variables = Object.entries(environment).map(([name, value]) => `${name}=${value}`);
  // env would take a program with "=" in its name for one more variable.
  const separator = settings.command[0].includes('=') ? ['/usr/bin/nice', '-n', '0', '--'] : [];
  const words = ['/usr/bin/env', '-i', '-C', folders.working, '--', ...variables, ...separator, ...settings.command];
  return words.map(quote).join(' ');
}

/**
 * The guest's first process. On the control port it says `ready`, waits for a line, runs the command, and says
 * `exit STATUS OUTPUT_BYTES ERROR_BYTES`, so that the host knows when it has all the output.
 */
export function initScript(settings: Settings, folders: Folders, modules: readonly string[], guest: number): string {
  const parameters: Record<string, string> = {
    dummy: `numdummies=${settings.guests === 2 ? 0 : settings.drivers.length}`,
  };
  return `#!/busybox sh
set -e
/busybox mkdir -p /bin /dev /proc /sys
/busybox --install -s /bin
export PATH=/bin
host() { chroot /guest /usr/bin/env PATH=${SYSTEM_PATH} "$@"; }
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t debugfs debugfs /sys/kernel/debug
mount -t devtmpfs devtmpfs /dev
printf %s ${quote(hostname())} > /proc/sys/kernel/hostname
${modules.map((name) => `insmod /${name}.ko ${parameters[name] ?? ''}`).join('\n')}
${mountScript(folders).join('\n')}
${networkScript(settings, guest).join('\n')}
chmod 666 /dev/infiniband/rdma_cm /dev/infiniband/uverbs*
ulimit -Hn 524288
for cpu in $(seq 1 ${settings.cpus - 1}); do echo 1 > /sys/devices/system/cpu/cpu$cpu/online; done

until [ -e ${port('errors')} ]; do usleep 10000; done
exec 3<> "$(echo ${port('control')})"
echo ready >&3
read -r go <&3

# A port can be opened only once, so the command gets pipes, which /dev/stdout can open again.
mkfifo -m 666 /input /output /errors
cat ${port('input')} > /input &
dd bs=64k if=/output of="$(echo ${port('output')})" 2> /dev/null & output=$!
dd bs=64k if=/errors of="$(echo ${port('errors')})" 2> /dev/null & errors=$!
set +e
(exec setsid chroot /guest ${commandLine(settings, folders, guest)} < /input > /output 2> /errors 3>&-)
status=$?

# Whatever the command left running would hold the pipes open.
kill -STOP -1
for process in /proc/[0-9]*; do
  case \${process#/proc/} in 1 | $output | $errors) ;; *) kill -KILL \${process#/proc/} 2> /dev/null ;; esac
done
kill -CONT -1
wait $output $errors
sync
cd /sys/kernel/debug/virtio-ports
echo exit $status $(awk '/bytes_sent/ { print $2 }' ${portName('output')} ${portName('errors')}) >&3
read -r never <&3
`;
}
