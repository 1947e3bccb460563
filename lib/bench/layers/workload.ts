// Every layer does the same work: the client asks for some bytes, and gets them.
import { onAbort, RdmaError } from '../../support';

/** How RDMA's two sides find each other. */
export interface Meeting {
  setup: 'cm' | 'tcp';
  devices: string[] | undefined;
}

/** The options that both `listen` and `connect` take. */
export interface Way extends Partial<Meeting> {
  host: string | undefined;
  port: number;
  transport: 'rdma' | 'tcp';
}

export interface Work {
  /** What each operation gets. */
  readonly bytes: Buffer;
  /** How many are under way at once. */
  readonly depth: number;
  /** All that was opened for it is closed when this fires. */
  readonly signal: AbortSignal;
}

export interface Client {
  /** One operation. */
  fetch(): Promise<unknown>;
  /** How many can be under way, if not `depth`. */
  readonly depth?: number;
  /** For a layer that gives the program no bytes to look at one by one. It is called after each run. */
  check?(): void;
}

export interface Workload {
  /** Gives the port. */
  serve(way: Way, work: Work, admits: (address: string) => boolean): Promise<number>;
  connect(way: Way, work: Work): Promise<Client>;
}

/** Has something closed when the work ends, which may have happened while it was being opened. */
export function closeWith({ signal }: Work, close: () => unknown): void {
  if (signal.aborted) close();
  signal.throwIfAborted();
  onAbort(signal, close);
}

export function checkBytes(received: unknown, expected: Buffer): void {
  if (Buffer.isBuffer(received) && received.equals(expected)) return;
  throw new RdmaError('ERR_RDMA_PROTOCOL', 'The bytes that arrived are not those that were sent.');
}
