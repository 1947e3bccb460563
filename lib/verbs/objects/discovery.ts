import { accessSync, constants, existsSync, readdirSync, readFileSync } from 'node:fs';
import { addon } from '../../binding';
import { RdmaError, text } from '../../support';
import { portDownError } from '../address';
import { type DeviceInfo, deviceInfoOf } from '../device';
import { Device } from './device';

const entriesOf = (folder: string): string[] => (existsSync(folder) ? readdirSync(folder) : []);

function nodeOf(device: string): string | undefined {
  const folder = '/sys/class/infiniband_verbs';
  const isItsNode = (entry: string): boolean =>
    entry.startsWith('uverbs') && readFileSync(`${folder}/${entry}/ibdev`, 'utf8').trim() === device;
  const node = entriesOf(folder).find(isItsNode);
  return node && `/dev/infiniband/${node}`;
}

/** Says what is wrong with a device node, if anything is. */
export function nodeProblem(path: string): string | undefined {
  try {
    accessSync(path, constants.R_OK | constants.W_OK);
    return undefined;
  } catch (error) {
    return (error as NodeJS.ErrnoException).code === 'ENOENT'
      ? `its device node ${path} is missing. In a container, pass --device /dev/infiniband; on a host, udev creates it.`
      : `this user has no permission to open ${path}. Install rdma-core's udev rules, or run \`chmod a+rw ${path}\`.`;
  }
}

/** libibverbs shows an empty list whatever is missing, so this asks the kernel. */
function noDeviceError(wanted: string | undefined, cause?: unknown): RdmaError {
  const known = entriesOf('/sys/class/infiniband');
  const name = known.find((each) => wanted === undefined || each.toLowerCase() === wanted.toLowerCase());
  const failure = (reason: string, message: string): RdmaError =>
    new RdmaError('ERR_RDMA_NO_DEVICE', message, { reason, cause });
  if (known.length === 0) {
    return failure(
      'noDevice',
      'This machine has no RDMA device. Load the driver of your card, set up Soft-RoCE, or run your program in a guest that has it: `npx rdma-verbs vm -- COMMAND`.',
    );
  }
  if (name === undefined)
    return failure('noDevice', `There is no RDMA device called ${wanted}. There is: ${known.join(', ')}.`);

  const node = nodeOf(name);
  if (node === undefined)
    return failure('noDeviceNode', `The kernel has ${name}, but no verbs node for it. Run \`modprobe ib_uverbs\`.`);
  const problem = nodeProblem(node);
  if (problem)
    return failure(existsSync(node) ? 'noPermission' : 'noDeviceNode', `The kernel has ${name}, but ${problem}`);
  if (cause !== undefined) {
    return failure(
      'openFailed',
      `${name} would not open: ${(cause as Error).message} In a container or a systemd unit, check that ${node} is an allowed device.`,
    );
  }
  return failure(
    'noProvider',
    `The kernel has ${name}, but libibverbs has no provider for it. Install ibverbs-providers (Debian, Ubuntu) or libibverbs (Fedora).`,
  );
}

/** The devices that libibverbs can drive. It opens none, and is empty where rdma-core or kernel support is missing. */
export function listDevices(): DeviceInfo[] {
  try {
    return addon().listDevices().map(deviceInfoOf);
  } catch (error) {
    if (error instanceof RdmaError) return [];
    throw error;
  }
}

function open(name: string): Device {
  try {
    return new Device(name);
  } catch (error) {
    const { code, syscall } = error as RdmaError;
    throw syscall === 'ibv_open_device' && code !== 'EMFILE' ? noDeviceError(name, error) : error;
  }
}

/** Opens the named device, or else the first that has an active port. */
export function openDevice(name?: string): Device {
  const wanted = name === undefined ? undefined : text('name', name);
  addon();
  const names = listDevices().map((device) => device.name);
  if (wanted !== undefined) {
    const match = names.includes(wanted) ? wanted : names.find((each) => each.toLowerCase() === wanted.toLowerCase());
    if (match === undefined) throw noDeviceError(wanted);
    return open(match);
  }

  let failure: unknown;
  for (const candidate of names) {
    try {
      const device = open(candidate);
      const { ports } = device;
      if (ports.some(({ state }) => state === 'active')) return device;
      device.close();
      failure ??= portDownError(candidate, ports[0]);
    } catch (error) {
      failure ??= error;
    }
  }
  throw failure ?? noDeviceError(undefined);
}

/** Whether a device has an active port that this process can use. It never throws. */
export function isAvailable(): boolean {
  try {
    openDevice().close();
    return true;
  } catch {
    return false;
  }
}
