import type { DatagramListener, Envelope, ManagementPort } from '../binding';
import { abortError, clearTimeout, now, onAbort, RdmaError, setTimeout } from '../support';
import { byteLengthOf, decode, encode } from './layout';
import { HEADER, METHOD_GET, METHOD_GET_RESPONSE, STATUS } from './wire';

/** More requests than this wait their turn, which spares the subnet administrator a burst. */
const MOST_IN_FLIGHT = 64;
/** A slow peer's reply still counts if it answers one of this many latest attempts. */
const REMEMBERED_ATTEMPTS = 8;
const HEADER_BYTES = byteLengthOf(HEADER);

/** When a query gives up. One query's requests share it. */
export interface Patience {
  readonly timeout: number;
  /** On the clock of `now()`. */
  readonly deadline: number;
  readonly retryInterval: number;
  readonly signal?: AbortSignal;
}

/** A Get of one attribute. */
export interface Request {
  readonly destination: Omit<Envelope, 'lifetimeMilliseconds'>;
  /** Where the peer is by now, if it can move. It is asked once an attempt has gone unanswered. */
  locate?(): Promise<Request['destination']>;
  readonly attribute: number;
  /** The whole datagram, with room for the common header. */
  readonly datagram: Buffer;
  /** A successful reply shorter than this is ignored. */
  readonly replyBytes: number;
  /** Who is asked, and what to check if they stay silent. */
  readonly peer: string;
  readonly advice: string;
}

export interface Reply {
  readonly status: number;
  readonly datagram: Buffer;
}

interface Transaction {
  readonly request: Request;
  readonly patience: Patience;
  readonly resolve: (reply: Reply) => void;
  readonly reject: (error: unknown) => void;
  readonly ids: number[];
  readonly expiry: NodeJS.Timeout;
  readonly stopListening: () => void;
  destination: Request['destination'];
  retry?: NodeJS.Timeout;
  attempts: number;
  busy: boolean;
}

function timeoutError({ request, patience, attempts, busy }: Transaction): RdmaError {
  let cause = `${attempts} sent, none answered. ${request.advice}`;
  if (busy) cause = 'It said that it is busy. Try again later.';
  if (attempts === 0) cause = 'The time ran out before the request was sent. Raise timeout, or ask for less at once.';
  return new RdmaError('ETIMEDOUT', `No answer from ${request.peer} within ${patience.timeout} ms. ${cause}`);
}

/** Matches one port's replies to its requests, and resends those that get none. */
export class Transactions {
  private port?: ManagementPort;
  private starting = false;
  private readonly waiting = new Set<Transaction>();
  private readonly inFlight = new Set<Transaction>();
  private readonly byId = new Map<number, Transaction>();

  /** The port is held only while there are requests, so that its thread sleeps otherwise. */
  constructor(private readonly open: (listener: DatagramListener) => ManagementPort) {}

  /** Resolves with the first final reply, whatever its status. */
  get(request: Request, patience: Patience): Promise<Reply> {
    return new Promise((resolve, reject) => {
      const { signal } = patience;
      if (signal?.aborted) throw abortError(signal);
      const expire = (): void => this.fail(transaction, timeoutError(transaction));
      const expiry = setTimeout(expire, Math.max(1, Math.ceil(patience.deadline - now())));
      const transaction: Transaction = {
        request,
        patience,
        resolve,
        reject,
        expiry,
        stopListening: onAbort(signal, () => this.fail(transaction, abortError(signal as AbortSignal))),
        destination: request.destination,
        ids: [],
        attempts: 0,
        busy: false,
      };
      this.waiting.add(transaction);
      this.startWaiting();
    });
  }

  private startWaiting(): void {
    // A send that fails comes back here; recursing through a long queue would overflow the stack.
    if (this.starting) return;
    this.starting = true;
    for (const transaction of this.waiting) {
      if (this.inFlight.size >= MOST_IN_FLIGHT) break;
      this.waiting.delete(transaction);
      // Its own turn to be rejected is coming.
      if (transaction.patience.signal?.aborted) continue;
      this.inFlight.add(transaction);
      this.attempt(transaction);
    }
    this.starting = false;
    if (this.inFlight.size > 0) return;
    this.port?.close();
    this.port = undefined;
  }

  private attempt(transaction: Transaction): void {
    const { destination, request, attempts } = transaction;
    const { attribute, datagram } = request;
    // While the port cannot be described, the old place is the best guess.
    if (attempts > 0)
      request.locate?.().then(
        (found) => (transaction.destination = found),
        () => {},
      );
    const { deadline, retryInterval } = transaction.patience;
    const lifetime = Math.min(deadline - now(), retryInterval * REMEMBERED_ATTEMPTS);
    try {
      this.port ??= this.open((reply, status) => this.onDatagram(reply, status));
      // The kernel refuses an ID that it is still waiting on, so each attempt takes a new one.
      const transactionId = this.port.nextTransactionId();
      this.byId.set(transactionId, transaction);
      if (transaction.ids.push(transactionId) > REMEMBERED_ATTEMPTS) this.byId.delete(transaction.ids.shift()!);
      const { managementClass, classVersion } = destination;
      const header = { baseVersion: 1, managementClass, classVersion, method: METHOD_GET, transactionId, attribute };
      encode(HEADER, header, datagram);
      transaction.attempts++;
      this.retryAfter(transaction, retryInterval);
      this.port.send({ ...destination, lifetimeMilliseconds: Math.max(1, Math.ceil(lifetime)) }, datagram);
    } catch (error) {
      this.fail(transaction, error);
    }
  }

  private retryAfter(transaction: Transaction, delay: number): void {
    clearTimeout(transaction.retry);
    transaction.retry = setTimeout(() => this.attempt(transaction), delay);
  }

  private onDatagram(datagram: Buffer, deliveryStatus: number): void {
    if (datagram.length < HEADER_BYTES) return;
    const header = decode(HEADER, datagram);
    const id = Number(header.transactionId);
    const transaction = this.byId.get(id);
    if (transaction === undefined) return;

    const { request, patience, ids, attempts } = transaction;
    if (deliveryStatus !== 0) {
      // A reported loss need not wait out the interval; the doubling keeps a dead route from spinning.
      if (id === ids.at(-1) && 2 ** attempts < patience.retryInterval) this.retryAfter(transaction, 2 ** attempts);
      return;
    }
    const answersRequest =
      Number(header.method) === METHOD_GET_RESPONSE &&
      Number(header.managementClass) === request.destination.managementClass &&
      Number(header.attribute) === request.attribute;
    if (!answersRequest) return;

    const status = Number(header.status);
    transaction.busy = (status & STATUS.busy) !== 0 || status === STATUS.noResources;
    if (transaction.busy || (status === 0 && datagram.length < request.replyBytes)) return;
    transaction.resolve({ status, datagram });
    this.forget(transaction);
  }

  private fail(transaction: Transaction, error: unknown): void {
    transaction.reject(error);
    this.forget(transaction);
  }

  private forget(transaction: Transaction): void {
    clearTimeout(transaction.expiry);
    clearTimeout(transaction.retry);
    for (const id of transaction.ids) this.byId.delete(id);
    transaction.stopListening();
    this.waiting.delete(transaction);
    this.inFlight.delete(transaction);
    this.startWaiting();
  }
}
