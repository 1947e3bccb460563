// TLS and HTTP/2 wrap a stream that is not Node's own in a socket of theirs, and do not tell the stream. That wrapper
// lacks much of what a TCP socket does for them. So this file changes the wrappers' prototypes, for our streams only.
import type { Socket } from 'node:net';
import { constants } from 'node:os';
import { type Duplex, PassThrough } from 'node:stream';
import { createSecureContext, TLSSocket } from 'node:tls';
import { ignore } from '../../support';
import { HANDLE, type Handle } from './handle';

const FORWARDED = ['getsockname', 'getpeername', 'ref', 'unref', 'setNoDelay', 'setKeepAlive'] as const;

interface Wrapper extends Socket {
  stream?: Duplex & { connecting?: boolean; [HANDLE]?: () => Handle };
  readStart(): number;
  doWrite(request: object, chunks: Buffer[]): number;
}

type WrapperHandle = Record<symbol, Wrapper | undefined>;

let adapted = false;

function symbolOf(object: object | undefined, name: string): symbol | undefined {
  return Object.getOwnPropertySymbols(object ?? {}).find(({ description }) => description === name);
}

/** A wrapper's handle has no addresses and cannot be unreferenced. */
function forwardCalls(handlePrototype: object, owner: symbol): void {
  for (const name of FORWARDED) {
    Object.defineProperty(handlePrototype, name, {
      configurable: true,
      get(this: WrapperHandle) {
        return this[owner]?.stream?.[HANDLE]?.()[name];
      },
      set(value) {
        Object.defineProperty(this, name, { value, configurable: true, writable: true });
      },
    });
  }
}

/**
 * TLS and HTTP/2 go on answering the peer after `end`, and count on the kernel to refuse those writes. A wrapper fails
 * an assertion instead if its stream has not finished yet, and ours takes a round trip for that.
 */
function refuseWritesAfterEnd(prototype: Wrapper, shutdown: symbol): void {
  const { doWrite } = prototype;
  prototype.doWrite = function (this: Wrapper, request, chunks) {
    const { stream } = this;
    const hasEnded = stream?.[HANDLE] !== undefined && (stream.writableEnded || Reflect.get(this, shutdown) !== null);
    return hasEnded ? -constants.errno.EPIPE : doWrite.call(this, request, chunks);
  };
}

/** Has a wrapper be `connecting` for as long as its stream is, and then emit `connect`. */
export function connectWith(wrapper: Socket, stream: Duplex): void {
  Object.assign(wrapper, { connecting: true });
  stream.once('connect', () => {
    if (wrapper.destroyed) return;
    Object.assign(wrapper, { connecting: false });
    wrapper.emit('connect');
    wrapper.emit('ready');
  });
}

/**
 * A wrapper counts as connected at once, and so would an HTTP/2 session. It also hears of a finished write only in the
 * next turn of the event loop. It starts to read before anyone asks, which is the time to see to both.
 */
function joinStreamOnStart(prototype: Wrapper, write: symbol): void {
  const { readStart } = prototype;
  prototype.readStart = function (this: Wrapper) {
    const { stream } = this;
    if (stream?.[HANDLE] !== undefined) {
      if (stream.connecting && !this.connecting) connectWith(this, stream);
      stream[HANDLE]().watchWrites(() => Reflect.get(this, write) !== null);
    }
    return readStart.call(this);
  };
}

/** To be called before one of our sockets is wrapped. */
export function adaptWrappers(): void {
  if (adapted) return;
  adapted = true;
  // An empty list spares reading the system's certificates.
  const sample = new TLSSocket(new PassThrough() as never, { secureContext: createSecureContext({ ca: [] }) });
  const handle = (sample as { _handle?: { _parent?: WrapperHandle } })._handle?._parent;
  const owner = symbolOf(handle, 'owner_symbol');
  const wrapper = owner && handle?.[owner];
  sample.on('error', ignore).destroy();
  // Bun and Deno wrap streams in other ways.
  if (owner === undefined) return;
  forwardCalls(Object.getPrototypeOf(handle), owner);
  const shutdown = symbolOf(wrapper, 'kCurrentShutdownRequest');
  const write = symbolOf(wrapper, 'kCurrentWriteRequest');
  if (shutdown === undefined || write === undefined) return;
  refuseWritesAfterEnd(Object.getPrototypeOf(wrapper), shutdown);
  joinStreamOnStart(Object.getPrototypeOf(wrapper), write);
}
