import { Control, Operation } from '../../binding';
import { flag, integer, MAX_UINT32, rangeError, typeError, uint64 } from '../../support';
import type { FeatureName, QueuePairType } from '../device';
import { ACCESS, accessBitsOf, readOnlyError, type RemoteAccess, WINDOW_RIGHTS, WindowState } from '../memory';
import type { Given, Request } from './request';

/** What a request asks the device to do. */
export type OperationName =
  'send' | 'write' | 'read' | 'fetchAdd' | 'compareSwap' | 'atomicWrite' | 'flush' | 'bind' | 'invalidate' | 'receive';

/** The longest message that InfiniBand allows. */
export const MAX_MESSAGE_BYTES = 2 ** 31;
export const ATOMIC_BYTES = 8;
/** As the length of a flush: all of the remote memory. */
export const WHOLE = Symbol('whole');

export interface OperationRow {
  readonly name: OperationName;
  /** Its number in descriptors and completions. `npm run generate` gives it to the addon. */
  readonly code: number;
  readonly feature: FeatureName;
  /** Whether a device that has its queue pair, and its window if any, can still lack that feature. */
  readonly optional: boolean;
  readonly transports: readonly QueuePairType[];
  /** What its local memory is for. A result is a word that a promise gives as its value. */
  readonly local: 'source' | 'sink' | 'result' | 'window' | 'none';
  /** Whether it uses up a receive at the peer, as it also does with immediate data. That can make it wait for ever. */
  readonly needsReceive: boolean;
  /** Whether the peer answers it, which takes read depth. */
  readonly answered: boolean;
  readonly fenced: boolean;
  /** What the peer's memory must allow. */
  readonly right: keyof RemoteAccess | undefined;
  /** Reads its own arguments and options. */
  read?(
    request: Request,
    options: Given,
    remote: unknown,
    remoteOffset: unknown,
    first: unknown,
    second: unknown,
  ): void;
  /** Checks what depends on the moment. It runs none of the user's code. */
  check?(request: Request): void;
}

const ANY: readonly QueuePairType[] = ['rc', 'uc', 'ud'];
const CONNECTED: readonly QueuePairType[] = ['rc', 'uc'];
const RELIABLE: readonly QueuePairType[] = ['rc'];

type Essentials = Pick<OperationRow, 'code' | 'feature' | 'transports' | 'local'>;

function table<Name extends OperationName>(
  rows: Record<Name, Essentials & Partial<OperationRow>>,
): Record<Name, OperationRow> {
  const usual = {
    optional: false,
    needsReceive: false,
    answered: false,
    fenced: true,
    right: undefined,
    read: undefined,
    check: undefined,
  };
  const entries = Object.entries<Essentials>(rows).map(([name, row]) => [name, { name, ...usual, ...row }]);
  return Object.fromEntries(entries);
}

function readPayloadOptions(request: Request, options: Given, withImmediate: FeatureName): void {
  const { solicited, inline, immediate } = options;
  if (flag('solicited', solicited)) request.control |= Control.Solicited;
  if (inline !== undefined) request.inline = flag('inline', inline);
  if (immediate === undefined) return;
  request.argument = integer('immediate', immediate, 0, MAX_UINT32);
  request.control |= Control.Immediate;
  request.feature = withImmediate;
}

function aimAtWord(request: Request, remote: unknown, offset: unknown): void {
  const { low, high } = request.aim(remote, offset, ATOMIC_BYTES);
  if (((low + (request.remoteOffset % ATOMIC_BYTES)) & (ATOMIC_BYTES - 1)) === 0) return;
  const address = (BigInt(high >>> 0) << 32n) + BigInt(low >>> 0) + BigInt(request.remoteOffset);
  throw rangeError('the remote address of an atomic operation', 'aligned to 8 bytes', `0x${address.toString(16)}`);
}

function windowFrom(window: unknown): WindowState {
  const state = (window as { state?: unknown } | undefined)?.state;
  if (state instanceof WindowState) return state;
  throw typeError('window', 'a memory window', window);
}

/** A row for each opcode. */
export const OPERATIONS = table({
  send: {
    code: Operation.Send,
    feature: 'send',
    transports: ANY,
    local: 'source',
    needsReceive: true,
    read(request, options) {
      readPayloadOptions(request, options, 'sendWithImmediate');
      const { invalidate, to } = options;
      request.to = to;
      if (invalidate === undefined) return;
      if (request.control & Control.Immediate)
        throw typeError('invalidate', 'absent when immediate is given', invalidate);
      request.argument = integer('invalidate', invalidate, 0, MAX_UINT32);
      request.control |= Control.Invalidate;
      request.feature = 'sendWithInvalidate';
      request.transports = RELIABLE;
    },
  },
  write: {
    code: Operation.Write,
    feature: 'write',
    transports: CONNECTED,
    local: 'source',
    right: 'remoteWrite',
    read(request, options, remote, offset) {
      request.aim(remote, offset, request.length);
      readPayloadOptions(request, options, 'writeWithImmediate');
    },
  },
  read: {
    code: Operation.Read,
    feature: 'read',
    transports: RELIABLE,
    local: 'sink',
    answered: true,
    right: 'remoteRead',
    read(request, _, remote, offset) {
      request.aim(remote, offset, request.length);
      if (request.count > 1) request.feature = 'readScatter';
    },
  },
  fetchAdd: {
    code: 3,
    feature: 'fetchAdd',
    optional: true,
    transports: RELIABLE,
    local: 'result',
    answered: true,
    right: 'remoteAtomic',
    read(request, _, remote, offset, addend) {
      // Adding wraps, so a negative number subtracts.
      const negative = typeof addend === 'bigint' && addend < 0n && addend >= -(2n ** 63n);
      request.firstOperand = negative ? addend : uint64('addend', addend);
      aimAtWord(request, remote, offset);
    },
  },
  compareSwap: {
    code: 4,
    feature: 'compareSwap',
    optional: true,
    transports: RELIABLE,
    local: 'result',
    answered: true,
    right: 'remoteAtomic',
    read(request, _, remote, offset, expected, desired) {
      request.firstOperand = uint64('expected', expected);
      request.secondOperand = uint64('desired', desired);
      aimAtWord(request, remote, offset);
    },
  },
  atomicWrite: {
    code: 5,
    feature: 'atomicWrite',
    optional: true,
    transports: RELIABLE,
    local: 'none',
    answered: true,
    right: 'remoteWrite',
    read(request, _, remote, offset, value) {
      request.firstOperand = uint64('value', value);
      aimAtWord(request, remote, offset);
    },
  },
  flush: {
    code: 6,
    feature: 'flush',
    optional: true,
    transports: RELIABLE,
    local: 'none',
    answered: true,
    right: 'remoteFlush',
    read(request, options, remote, offset, given) {
      const place = request.aim(remote, offset, 0);
      const most = Math.min(place.length - request.remoteOffset, MAX_MESSAGE_BYTES);
      const length = integer('the length to flush', given === WHOLE ? place.length : given, 0, most);
      const persistent = flag('persistent', options.persistent);
      if (persistent) request.feature = 'flushPersistent';
      request.firstOperand = BigInt(length);
      // The values of ibv_placement_type and ibv_selectivity_level.
      request.argument = persistent ? 2 : 1;
      request.secondOperand = flag('wholeRegion', options.wholeRegion) ? 1n : 0n;
    },
  },
  bind: {
    code: 7,
    feature: 'memoryWindowType2',
    transports: CONNECTED,
    local: 'window',
    read(request, options, _, __, window) {
      const { length, registrations } = request;
      request.window = windowFrom(window);
      if (length === 0 && request.window.type === 2)
        throw rangeError('length', 'at least 1 for a type 2 window', length);
      if (!(registrations[0]!.access & ACCESS.windowBinding)) {
        throw new TypeError('Expected region to be one created with { windowBinding: true }, but received one without');
      }
      request.argument = accessBitsOf(options, WINDOW_RIGHTS);
      if (request.argument & ~ACCESS.remoteRead && !registrations[0]!.writable) throw readOnlyError();
      // A window can be longer than a segment.
      request.remoteOffset = length;
      request.length = request.lengths[0] = 0;
    },
    check: ({ window }) => window!.assertBindable(),
  },
  invalidate: {
    code: 8,
    feature: 'localInvalidate',
    optional: true,
    transports: CONNECTED,
    local: 'none',
    read(request, _, __, ___, window) {
      request.window = windowFrom(window);
      if (request.window.type !== 2)
        throw typeError('window', 'of type 2; revoke one of type 1 by binding it to 0 bytes', window);
    },
    check(request) {
      request.argument = request.window!.keyToInvalidate();
    },
  },
  receive: { code: Operation.Receive, feature: 'send', transports: ANY, local: 'sink', fenced: false },
});

const BY_CODE: OperationRow[] = [];
for (const row of Object.values(OPERATIONS)) BY_CODE[row.code] = row;

/** The row of a descriptor's or a completion's control word. */
export function operationOf(control: number): OperationRow {
  return BY_CODE[control & Control.OperationMask];
}
