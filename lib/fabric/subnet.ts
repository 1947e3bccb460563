import { describeManagementPort, installAdvice, type ManagementPortDescription, openManagementPort } from '../binding';
import { abortError, now, optionalSignal, positiveDuration, RdmaError, systemError } from '../support';
import { findPkeyIndex } from '../verbs';
import { findPorts, noPortError, type PortOptions, type Selection, selectionOf, unsigned } from './ports';
import { type Patience, Transactions } from './transactions';
import { STATUS } from './wire';

/** What every query to an InfiniBand subnet takes. `device` and `port` choose the local port that asks. */
export interface QueryOptions extends PortOptions {
  /** Milliseconds from the call until it rejects with `ETIMEDOUT`, retries included. The default is 10,000. */
  timeout?: number;
  /** Milliseconds to wait for a reply before asking again. The default is 500. */
  retryInterval?: number;
  /** Abandons the query. */
  signal?: AbortSignal;
}

export const QUERY_OPTIONS = ['device', 'port', 'timeout', 'retryInterval', 'signal'];

/** A local InfiniBand port, ready to ask. */
export interface Subnet extends ManagementPortDescription {
  /** Of the default partition, in which management traffic travels. */
  readonly pkeyIndex: number;
  readonly transactions: Transactions;
}

export const MAX_UNICAST_LID = 0xbfff;
const PORT_ACTIVE = 4;
const DEFAULT_PKEY = 0xffff;
/** Describing a port reads its whole P_Key table, yet LIDs change when another subnet manager takes over. */
const DESCRIPTION_LIFETIME = 1000;

const subnets = new Map<string, { subnet: Promise<Subnet>; expires: number }>();
const transactionsByPort = new Map<string, Transactions>();

export function lidOf(value: unknown): number {
  return unsigned('lid', value, 1, MAX_UNICAST_LID);
}

export function patienceOf({ timeout = 10_000, retryInterval = 500, signal }: QueryOptions): Patience {
  const patience = {
    timeout,
    deadline: now() + positiveDuration('timeout', timeout),
    retryInterval: positiveDuration('retryInterval', retryInterval),
    signal: optionalSignal(signal),
  };
  if (signal?.aborted) throw abortError(signal);
  return patience;
}

/** Says why a query was refused. */
export function statusError(peer: string, status: number, advice = ''): RdmaError {
  const name = Object.entries(STATUS).find(([, value]) => value === status)?.[0] ?? 'unknown';
  const meaning = name.replace(/[A-Z]/g, (letter) => ` ${letter.toLowerCase()}`);
  const code = `0x${status.toString(16).padStart(4, '0')}`;
  const message = `The query was refused by ${peer}: ${meaning} (status ${code}). ${advice}`.trimEnd();
  return new RdmaError('ERR_RDMA_MANAGEMENT', message);
}

function transactionsOf({ device, port }: ManagementPortDescription): Transactions {
  const key = `${device}/${port}`;
  const transactions =
    transactionsByPort.get(key) ??
    new Transactions((listener) => {
      try {
        return openManagementPort(device, port, listener);
      } catch (error) {
        const { syscall, errno } = error as RdmaError;
        if (syscall !== 'umad_open_port' || errno === undefined) throw error;
        const advice =
          'Queries need the ib_umad module, and access to /dev/infiniband/umad*, which is often root only.';
        throw systemError(syscall, -errno, advice);
      }
    });
  transactionsByPort.set(key, transactions);
  return transactions;
}

async function describe(selection: Selection): Promise<ManagementPortDescription> {
  // sysfs is asked first, so that the answer on Ethernet needs neither libibumad nor its kernel module.
  const ports = await findPorts(selection);
  const candidates = ports.filter(({ linkLayer }) => linkLayer === 'InfiniBand');
  if (ports.length > 0 && candidates.length === 0) {
    const message =
      `${ports[0].device} port ${ports[0].port} is not InfiniBand. RoCE and iWARP have no subnet administrator and ` +
      "no LIDs. For a path, read a connection's route, and steer it with the typeOfService option of connect(). " +
      'For counters, read them on the host that has the port.';
    throw new RdmaError('ERR_RDMA_UNSUPPORTED', message, { feature: 'subnetAdministration' });
  }
  // A simulated port is visible only through libibumad.
  const { device, port } = candidates.find(({ active }) => active) ?? candidates[0] ?? selection;
  try {
    return describeManagementPort(device, port);
  } catch (cause) {
    const { syscall } = cause as RdmaError;
    if (syscall === 'umad_get_port' && ports.length === 0) throw await noPortError(selection);
    if (syscall !== 'dlopen') throw cause;
    const message = `Subnet queries need libibumad, which could not be loaded. ${installAdvice('management')}`;
    throw new RdmaError('ERR_RDMA_NO_LIBRARY', message, { cause });
  }
}

async function open(selection: Selection): Promise<Subnet> {
  const description = await describe(selection);
  const { device, port, state, pkeys } = description;
  if (state !== PORT_ACTIVE) {
    const message = `${device} port ${port} is not active. Check its cable, and that a subnet manager is running.`;
    throw new RdmaError('ERR_RDMA_PORT_DOWN', message);
  }
  const pkeyIndex = findPkeyIndex([...pkeys], DEFAULT_PKEY) ?? 0;
  return { ...description, pkeyIndex, transactions: transactionsOf(description) };
}

/** The local port that a query leaves from. */
export function subnetOf(options: PortOptions): Promise<Subnet> {
  const selection = selectionOf(options);
  const key = `${selection.device ?? ''}/${selection.port ?? ''}`;
  const known = subnets.get(key);
  if (known !== undefined && now() < known.expires) return known.subnet;

  const entry = { subnet: open(selection), expires: Infinity };
  subnets.set(key, entry);
  entry.subnet.then(
    () => (entry.expires = now() + DESCRIPTION_LIFETIME),
    () => subnets.delete(key),
  );
  return entry.subnet;
}
