import { hostname } from 'node:os';
import { Folders, networkEnvironment, networkScript, Settings } from './plan';
import type { Identity } from './identity';
import { SYSTEM_PATH } from './tools';

/** The guest's virtio serial ports, numbered from 1 in this order. The kernel's console is separate. */
export const PORTS = ['control', 'input', 'output', 'errors'] as const;
type Port = (typeof PORTS)[number];

interface Plan {
  settings: Settings;
  folders: Folders;
  identity: Identity;
}

const NINE_P = 'trans=virtio,version=9p2000.L,msize=512000';

const quote = (text: string): string => `'${text.replaceAll("'", `'\\''`)}'`;
const portName = (name: Port): string => `vport*p${PORTS.indexOf(name) + 1}`;
const port = (name: Port): string => `/dev/${portName(name)}`;

// `/host` is the host's root as it is, `/layers/upper` has what was written over it, and `/guest` is what the command sees.
const inGuest = (path: string): string => quote(`/guest${path}`);

function mountScript({ working, writable }: Folders): string[] {
  return [
    'mkdir /host /guest /layers /merged',
    `mount -t 9p -o ${NINE_P},cache=loose,ro root /host`,
    'mount -t tmpfs tmpfs /layers',
    'mkdir -m 755 /layers/upper /layers/work',
    'mount -t overlay -o lowerdir=/host,upperdir=/layers/upper,workdir=/layers/work,redirect_dir=on overlay /merged',
    'mount -o bind /merged /guest',
    'mount -t proc proc /guest/proc',
    'mount -t sysfs sysfs /guest/sys',
    'mount -o bind /dev /guest/dev',
    'mkdir /dev/shm /dev/pts',
    'mount -t tmpfs tmpfs /guest/dev/shm',
    'mount -t devpts devpts /guest/dev/pts',
    'ln -s /proc/self/fd /dev/fd',
    ...['stdin', 'stdout', 'stderr'].map((name, descriptor) => `ln -s fd/${descriptor} /dev/${name}`),
    ...(working.startsWith('/dev/shm/')
      ? [`mkdir -p ${inGuest(working)}`, `mount -o bind ${quote(`/merged${working}`)} ${inGuest(working)}`]
      : []),
    ...writable.flatMap((path, index) => [
      `mkdir -p ${inGuest(path)}`,
      `mount -t 9p -o ${NINE_P},cache=mmap writable${index} ${inGuest(path)}`,
    ]),
  ];
}

function commandLine({ settings, folders, identity }: Plan, guest: number): string {
  const environment = { ...process.env, ...identity.environment, ...networkEnvironment(settings, guest) };
  const variables = Object.entries(environment).map(([name, value]) => `${name}=${value}`);
  // env would take a program with "=" in its name for one more variable.
  const separator = settings.command[0].includes('=') ? ['/usr/bin/nice', '-n', '0', '--'] : [];
  const words = ['/usr/bin/env', '-i', '-C', folders.working, '--', ...variables, ...separator, ...settings.command];
  const wrappers = identity.wrappers.length > 0 ? ['/usr/bin/env', `PATH=${SYSTEM_PATH}`, ...identity.wrappers] : [];
  return [...wrappers, ...words].map(quote).join(' ');
}

/**
 * The guest's first process. On the control port it says `ready`, waits for a line, runs the command, and says
 * `exit STATUS OUTPUT_BYTES ERROR_BYTES`, so that the host knows when it has all the output. Before that it says
 * `discarded` if files were written in the working folder, other than tools' caches.
 */
export function initScript(plan: Plan, modules: readonly string[], guest: number): string {
  const { settings, folders } = plan;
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
(exec setsid chroot /guest ${commandLine(plan, guest)} < /input > /output 2> /errors 3>&-)
status=$?

# Whatever the command left running would hold the pipes open.
kill -STOP -1
for process in /proc/[0-9]*; do
  case \${process#/proc/} in 1 | $output | $errors) ;; *) kill -KILL \${process#/proc/} 2> /dev/null ;; esac
done
kill -CONT -1
wait $output $errors
sync
if cd ${quote(`/layers/upper${folders.working}`)} 2> /dev/null; then
  find . -name node_modules -prune -o -type f -print | grep -q . && echo discarded >&3
fi
cd /sys/kernel/debug/virtio-ports
echo exit $status $(awk '/bytes_sent/ { print $2 }' ${portName('output')} ${portName('errors')}) >&3
read -r never <&3
`;
}
