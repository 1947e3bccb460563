// The way from a user's `call` or `stream` to an Outgoing that has been handed to its peer or pool.
import {
  abortError,
  checkWaitOptions,
  createContext,
  Deadline,
  isTraced,
  knownOptions,
  limitError,
  now,
  trace,
  tracing,
  typeError,
  WAIT_OPTIONS,
  type WaitOptions,
} from '../../support';
import { type Budget, isAsyncIterable, ItemIterator, ItemQueue, muteErrors } from '../messages';
import { encode, type Payload, type Receiving } from '../values';
import { parents } from './nesting';
import { CALL_BYTES, Outgoing } from './outgoing';
import { encodeMetadata, metadataFrom, methodNameFrom } from './prefix';

/** Options of `call` and `stream`. A stream's `timeout` is for all of it. */
export interface CallOptions extends WaitOptions {
  /** Up to 8 KiB of strings that the handler gets as `metadata`. A field that is undefined is left out. */
  metadata?: Readonly<Record<string, string | undefined>>;
  /** Values that the handler gets as `input`, as it reads them. A Readable is destroyed when the call is over. */
  input?: AsyncIterable<unknown>;
}

export const CALL_OPTIONS = [...WAIT_OPTIONS, 'metadata', 'input'];

/** A peer or a pool. */
export interface Destination<Options extends CallOptions = CallOptions> {
  readonly optionNames: readonly string[];
  readonly budget: Budget;
  /** A client refuses calls past its budget. A server's are made by handlers that it has admitted already. */
  readonly refusesPastBudget: boolean;
  readonly receiver: Receiving;
  /** A pool has none. */
  readonly peer: unknown;
  /** The payload must be written or kept before this returns. */
  submit(call: Outgoing, payload: Payload, options: Options | undefined): void;
}

function applyOptions(call: Outgoing, options: CallOptions): void {
  const { input, timeout, signal } = options;
  if (input !== undefined) {
    if (!isAsyncIterable(input)) throw typeError('input', 'an async iterable, such as a Readable', input);
    muteErrors(input);
    call.input = { source: input, context: createContext(), pump: undefined };
  }
  checkWaitOptions(options);
  if (timeout !== undefined) call.endsAt = now() + timeout;
  if ((timeout ?? signal) !== undefined)
    call.deadline = new Deadline(options, 'The call', (error) => call.abandon(error));
}

/** It never throws. */
function send<Options extends CallOptions>(
  to: Destination<Options>,
  call: Outgoing,
  argument: unknown,
  metadata: unknown,
  options?: Options,
): void {
  const { budget } = to;
  try {
    call.parent = parents.getStore();
    if (metadata !== undefined) call.metadata = encodeMetadata(metadataFrom(metadata));
    const payload = encode('argument', argument, to.receiver);
    if (to.refusesPastBudget && budget.used + CALL_BYTES + payload.length > budget.limit) {
      throw limitError('Another call', 'maxBufferedBytes', budget.limit);
    }
    // A getter may have aborted it.
    if (!call.settled) to.submit(call, payload, options);
  } catch (error) {
    call.abandon(error);
  }
}

function start<Options extends CallOptions>(
  to: Destination<Options>,
  call: Outgoing,
  name: unknown,
  argument: unknown,
  given?: Options,
): void {
  try {
    const options = given === undefined ? undefined : knownOptions(given, to.optionNames);
    if (options !== undefined) applyOptions(call, options);
    call.name = methodNameFrom(name);
    if (!isTraced(tracing.call)) return send(to, call, argument, options?.metadata, options);
    // A subscriber may add to the metadata at the start.
    const context = {
      peer: to.peer,
      name,
      stream: call.items !== undefined,
      metadata: metadataFrom(options?.metadata ?? {}),
    };
    trace(tracing.call, context, (onOutcome) => {
      call.reportTo(onOutcome);
      send(to, call, argument, context.metadata, options);
    });
  } catch (error) {
    call.abandon(error);
  }
}

export function startCall<Options extends CallOptions>(
  to: Destination<Options>,
  name: unknown,
  argument: unknown,
  options?: Options,
): Promise<unknown> {
  const call = new Outgoing(to.budget, undefined);
  start(to, call, name, argument, options);
  return call.promise;
}

export function startStream<Options extends CallOptions>(
  to: Destination<Options>,
  name: unknown,
  argument: unknown,
  options?: Options,
): ItemIterator {
  const items = new ItemQueue();
  const call = new Outgoing(to.budget, items);
  items.onLeave = () => call.abandon(abortError({ reason: 'The reader left the stream.' }));
  start(to, call, name, argument, options);
  return new ItemIterator(items);
}
