import { accessSync, constants, existsSync, readdirSync, readFileSync } from 'node:fs';
import { inspect } from 'node:util';
import { addon, installAdvice, type NativeIdentity } from '../../binding';
import { RdmaError, text } from '../../support';
import { assess, Standing } from '../address';
import { type DeviceInfo, deviceInfoOf, deviceLostError } from '../device';
import { Device } from './device';
import type { RdmaError as PublicError } from './error';

const entriesOf = (folder: string): string[] => (existsSync(folder) ? readdirSync(folder) : []);

/** In a container nothing can load a module or change a node, so advice has to point at its host. */
function inContainer(): boolean {
  const { container, KUBERNETES_SERVICE_HOST } = process.env;
  return Boolean(container || KUBERNETES_SERVICE_HOST) || ['/.dockerenv', '/run/.containerenv'].some(existsSync);
}

export const asAdministrator = (): string => (inContainer() ? "As root on the container's host" : 'As root');

function noDeviceAdvice(): string {
  const own = inContainer()
    ? "If the container's host has one, pass it in: --device /dev/infiniband, and the host's network or an interface on the card."
    : 'As root, load the driver of your card, or set up Soft-RoCE.';
  const canBoot = process.arch === 'x64' && existsSync('/etc/debian_version');
  return canBoot ? `${own} Or run your program in a guest that has one: \`npx rdma-verbs vm -- COMMAND\`.` : own;
}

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
      : `this user has no permission to open ${path}. ${asAdministrator()}, install rdma-core's udev rules, or run \`chmod a+rw ${path}\`.`;
  }
}

/** libibverbs shows an empty list whatever is missing, so this asks the kernel. */
function noDeviceError(wanted: string | undefined, cause?: unknown): RdmaError {
  const known = [...new Set([...entriesOf('/sys/class/infiniband'), ...listDevices().map(({ name }) => name)])];
  const name = known.find((each) => wanted === undefined || each.toLowerCase() === wanted.toLowerCase());
  const failure = (reason: string, message: string): RdmaError =>
    new RdmaError('ERR_RDMA_NO_DEVICE', message, { reason, cause });
  if (known.length === 0) {
    return failure('noDevice', `This machine has no RDMA device. ${noDeviceAdvice()}`);
  }
  if (name === undefined)
    return failure('noDevice', `There is no RDMA device called ${wanted}. There is: ${known.join(', ')}.`);

  const node = nodeOf(name);
  if (node === undefined)
    return failure(
      'noDeviceNode',
      `The kernel has ${name}, but no verbs node for it. ${asAdministrator()}, run \`modprobe ib_uverbs\`.`,
    );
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
    `The kernel has ${name}, but libibverbs has no provider for it. ${installAdvice('providers')}`,
  );
}

function identifyDevices(): NativeIdentity[] {
  try {
    return addon().listDevices();
  } catch (error) {
    if (error instanceof RdmaError) return [];
    throw error;
  }
}

/** The devices that libibverbs can drive. It opens none, and is empty where rdma-core or kernel support is missing. */
export function listDevices(): DeviceInfo[] {
  return identifyDevices().map(deviceInfoOf);
}

function open(identity: NativeIdentity): Device {
  try {
    return new Device(identity.key);
  } catch (error) {
    const { code, syscall } = error as RdmaError;
    const wouldNotOpen = syscall === 'ibv_open_device' && code !== 'EMFILE';
    throw wouldNotOpen ? noDeviceError(deviceInfoOf(identity).name, error) : error;
  }
}

/** Opens the device that rdma_cm has chosen, whatever it is called by now. */
export function openByKey(key: string): Device {
  const identities = addon().listDevices();
  const identity = identities.find((each) => each.key === key);
  if (identity === undefined) throw deviceLostError(undefined);
  return open(identity);
}

/** Opens the named device, or else the first of the most usable: one with an address comes before one without. */
export function openDevice(name?: string): Device {
  const wanted = name === undefined ? undefined : text('name', name);
  addon();
  const identities = identifyDevices();
  if (wanted !== undefined) {
    const names = identities.map((identity) => deviceInfoOf(identity).name);
    const match = names.includes(wanted) ? wanted : names.find((each) => each.toLowerCase() === wanted.toLowerCase());
    if (match === undefined) throw noDeviceError(wanted);
    return open(identities[names.indexOf(match)]);
  }

  let failure: unknown;
  let best: { device: Device; standing: Standing } | undefined;
  for (const candidate of identities) {
    let device: Device | undefined;
    try {
      device = open(candidate);
      const { standing, problem } = assess(device);
      if (standing === Standing.Unusable) failure ??= problem;
      else if (standing < (best?.standing ?? Standing.Unusable)) [best, device] = [{ device, standing }, best?.device];
    } catch (error) {
      failure ??= error;
    }
    device?.close();
    if (best?.standing === Standing.Good) break;
  }
  if (best === undefined) throw failure ?? noDeviceError(undefined);
  return best.device;
}

/** Looks at each device that this process can open. */
export function surveyDevices<Finding>(look: (device: Device) => Finding[]): Finding[] {
  return identifyDevices().flatMap((identity) => {
    let device: Device | undefined;
    try {
      return look((device = open(identity)));
    } catch {
      return [];
    } finally {
      device?.close();
    }
  });
}

/** Options of `isAvailable` and `whyUnavailable`. */
export interface AvailabilityOptions {
  /** Asks also whether `connect`, `listen` and sockets can work by IP address. They cannot on EFA, or without IPoIB. */
  connections?: boolean;
}

/** Whether `openDevice()` finds a device that this process can send from. It never throws: `whyUnavailable` has the reason. */
export function isAvailable(): boolean;
/** The same, with a stricter question. */
export function isAvailable(options: AvailabilityOptions): boolean;
export function isAvailable(options?: AvailabilityOptions): boolean {
  return whyUnavailable(options) === undefined;
}

/** The error that says why `isAvailable` is false and what to do about it, or `undefined` if it is true. It never throws. */
export function whyUnavailable(options?: AvailabilityOptions): PublicError | undefined {
  let device: Device | undefined;
  try {
    const connections = options?.connections;
    if (connections && surveyDevices((each) => assess(each).addresses).length > 0) return undefined;
    device = openDevice();
    return connections ? (assess(device).problem as PublicError | undefined) : undefined;
  } catch (cause) {
    if (cause instanceof RdmaError) return cause as PublicError;
    // Such as a file in sysfs that this process may not read.
    const message = `Looking for a device failed: ${cause instanceof Error ? cause.message : inspect(cause)}`;
    return new RdmaError('ERR_RDMA_NO_DEVICE', message, { reason: 'openFailed', cause }) as PublicError;
  } finally {
    device?.close();
  }
}
