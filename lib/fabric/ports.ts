import { readdir, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { integer, knownOptions, parseUnsigned, RdmaError, text, typeError } from '../support';

/** Chooses a local port. What is left out is filled in from the first active port. */
export interface PortOptions {
  /** A device's name, or anything with one, such as an open device. */
  device?: string | { readonly name: string };
  /** The port's number, from 1. */
  port?: number;
}

/** Chooses a local port whose files are to be read. */
export interface SysfsOptions extends PortOptions {
  /** Where sysfs is mounted; `/sys` unless a container has the host's elsewhere. */
  sysfs?: string;
}

/** Checked {@link SysfsOptions}. */
export interface Selection {
  readonly device?: string;
  readonly port?: number;
  readonly sysfs: string;
}

export interface SysfsPort {
  readonly device: string;
  readonly port: number;
  readonly directory: string;
  readonly active: boolean;
  /** As the kernel writes it: `InfiniBand`, `Ethernet` or `Unknown`. */
  readonly linkLayer: string;
}

/** Reads a number that may also be written as text, such as `'0x10'`. */
export function unsigned(name: string, value: unknown, minimum: number, maximum: number): number {
  return integer(name, Number(parseUnsigned(name, value, maximum)), minimum, maximum);
}

export function deviceNameOf(device: NonNullable<PortOptions['device']>): string {
  const name = typeof device === 'object' && device !== null ? device.name : device;
  if (typeof name !== 'string' || !/^\s*[^\s/\0.][^/\0]{0,62}\s*$/.test(name)) {
    throw typeError('device', "a device name such as 'mlx5_0', or an object with that name", device);
  }
  return name.trim();
}

export function selectionOf({ device, port, sysfs = '/sys' }: SysfsOptions): Selection {
  return {
    device: device === undefined ? undefined : deviceNameOf(device),
    port: port === undefined ? undefined : unsigned('port', port, 1, 255),
    sysfs: text('sysfs', sysfs),
  };
}

export function sysfsSelectionOf(options: SysfsOptions): Selection {
  return selectionOf(knownOptions(options, ['device', 'port', 'sysfs']));
}

/** Running out of these says nothing about the device, so it must not pass for a missing file. */
const EXHAUSTION = ['EMFILE', 'ENFILE', 'ENOMEM'];

function absent(error: NodeJS.ErrnoException): undefined {
  if (EXHAUSTION.includes(error.code ?? '')) {
    const { syscall, errno } = error;
    throw new RdmaError(error.code as `E${Uppercase<string>}`, error.message, { syscall, errno, cause: error });
  }
  return undefined;
}

/** A read asks the driver, which may refuse it. */
export async function readAttribute(file: string): Promise<string | undefined> {
  return (await readFile(file, 'utf8').catch(absent))?.trim();
}

/** In natural order, so that `mlx5_2` comes before `mlx5_10`. */
export async function listDirectory(directory: string): Promise<string[]> {
  const padded = (name: string): string => name.replace(/\d+/g, (digits) => digits.padStart(10, '0'));
  const names = (await readdir(directory).catch(absent)) ?? [];
  return names.sort((first, second) => (padded(first) < padded(second) ? -1 : 1));
}

function devicesDirectory({ sysfs }: Selection): string {
  return join(sysfs, 'class/infiniband');
}

/** The ports that fit a selection; perhaps none. */
export async function findPorts(selection: Selection): Promise<SysfsPort[]> {
  const { device: wanted } = selection;
  const names = await listDirectory(devicesDirectory(selection));
  const fits = (name: string): boolean =>
    wanted === undefined || (names.includes(wanted) ? name === wanted : name.toLowerCase() === wanted.toLowerCase());
  const ports: SysfsPort[] = [];
  for (const device of names.filter(fits)) {
    const parent = join(devicesDirectory(selection), device, 'ports');
    for (const number of await listDirectory(parent)) {
      const port = Number(number);
      if (port !== (selection.port ?? port)) continue;
      const directory = join(parent, number);
      const active = (await readAttribute(join(directory, 'state')))?.endsWith('ACTIVE') ?? false;
      const linkLayer = (await readAttribute(join(directory, 'link_layer'))) ?? 'Unknown';
      ports.push({ device, port, directory, active, linkLayer });
    }
  }
  return ports;
}

export async function noPortError(selection: Selection): Promise<RdmaError> {
  const { device, port } = selection;
  const existing = await findPorts({ sysfs: selection.sysfs });
  const wanted = `RDMA device${device ? ` named ${device}` : ''}${port ? ` with a port ${port}` : ''}`;
  const advice =
    existing.length > 0
      ? `Choose from: ${existing.map((each) => `${each.device} port ${each.port}`).join(', ')}.`
      : `${devicesDirectory(selection)} lists none. Load the adapter's driver, or try \`rdma-verbs vm\` for a software one.`;
  return new RdmaError('ERR_RDMA_NO_DEVICE', `There is no ${wanted}. ${advice}`);
}

/** The ports that fit a selection; at least one. */
export async function requirePorts(selection: Selection): Promise<SysfsPort[]> {
  const ports = await findPorts(selection);
  if (ports.length === 0) throw await noPortError(selection);
  return ports;
}

/** The first active port that fits. A port that is down still has counters, so it is the second choice. */
export async function choosePort(selection: Selection): Promise<SysfsPort> {
  const ports = await requirePorts(selection);
  return ports.find((port) => port.active) ?? ports[0];
}
