import { constants } from 'node:buffer';
import { readSync } from 'node:fs';
import { constants as fileFlags, open } from 'node:fs/promises';
import { types } from 'node:util';
import {
  bytesOf,
  flag,
  inspectAs,
  integer,
  knownOptions,
  markHandled,
  nextTurn,
  rangeError,
  RdmaError,
  typeError,
} from '../support';
import { type Dmabuf, lengthOfRange } from '../verbs';
import { Backing, type Part, partOver, type Source } from './backing';
import { pagesSource } from './pages';

const MEMORY = "memory from the allocate, register, mapFile or registerDmabuf of 'rdma-verbs/rpc'";

const dropped = new FinalizationRegistry<Backing>((backing) => markHandled(backing.close()));

/** A range of a {@link Memory}. It copies nothing. */
export class MemorySlice {
  /** Its length in bytes. */
  readonly length: number;
  readonly #part: Part;
  #buffer: Buffer | undefined = undefined;

  static {
    inspectAs(this, (memory) => ({ length: memory.length, closed: memory.#part.backing.closing !== undefined }));
  }

  /** @internal */
  constructor(part: Part) {
    this.#part = part;
    this.length = part.length;
  }

  /** @internal */
  static is(value: unknown): value is MemorySlice {
    return typeof value === 'object' && value !== null && #part in value;
  }

  /** @internal */
  static partOf(name: string, value: unknown): Part {
    if (MemorySlice.is(value)) return value.#part;
    throw typeError(name, MEMORY, value);
  }

  /**
   * The same for a transfer, which takes ordinary bytes too.
   * @internal
   */
  static localPartOf(name: string, value: unknown): Part {
    if (MemorySlice.is(value)) return value.#part;
    if (!ArrayBuffer.isView(value)) throw typeError(name, `a Buffer, a typed array, or ${MEMORY}`, value);
    return partOver(bytesOf(name, value));
  }

  /** Its bytes, which stay usable after it is closed. A mapped file and a dma-buf have none, and throw. */
  get buffer(): Buffer {
    const { backing, offset, length } = this.#part;
    const { buffer } = backing.source;
    if (buffer !== undefined) return (this.#buffer ??= buffer.subarray(offset, offset + length));
    throw new RdmaError('ERR_RDMA_INVALID_STATE', 'A mapped file or a dma-buf has no buffer.');
  }

  /** A part of it, in bytes from its start. It never clamps. */
  slice(start = 0, end = this.length): MemorySlice {
    const { backing, owner, offset, length } = this.#part;
    return new MemorySlice({ backing, owner, length: lengthOfRange(start, end, length), offset: offset + start });
  }
}

/** Memory that belongs to no device. It is registered where it is first needed, and closes when it is dropped. */
export class Memory extends MemorySlice {
  readonly #backing: Backing;

  /** @internal */
  constructor(source: Source) {
    const backing = new Backing(source);
    const owner = {};
    super({ backing, owner, offset: 0, length: source.length });
    dropped.register(owner, backing);
    this.#backing = backing;
  }

  /** Whether `close` has been called. */
  get closed(): boolean {
    return this.#backing.closing !== undefined;
  }

  /** Ends its leases and transfers. It resolves once no device and no peer can reach it. */
  close(): Promise<void> {
    return this.#backing.close();
  }

  /** Starts to close it, for `using`. */
  [Symbol.dispose](): void {
    void this.close();
  }

  /** The same as `close`, for `await using`. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}

/** Memory of `length` zeroed bytes, at least 1. `hugePages` asks for pages that a card translates faster. */
export async function allocate(length: number, options: { hugePages?: boolean } = {}): Promise<Memory> {
  integer('length', length, 1, constants.MAX_LENGTH);
  const hugePages = flag('hugePages', knownOptions(options, ['hugePages']).hugePages);
  // The pages of memory that has been collected are freed only between turns, and a loop of these may have none.
  await nextTurn();
  return new Memory(pagesSource(length, hugePages));
}

/** Memory over a SharedArrayBuffer, or over a view of one. A plain ArrayBuffer could be freed under the device. */
export async function register(shared: SharedArrayBuffer | ArrayBufferView): Promise<Memory> {
  const view = types.isSharedArrayBuffer(shared) ? new DataView(shared) : shared;
  if (
    !types.isArrayBufferView(view) ||
    !types.isSharedArrayBuffer(view.buffer) ||
    Reflect.get(view.buffer, 'growable')
  ) {
    throw typeError('the memory', 'a SharedArrayBuffer of fixed size, or a view of one', shared);
  }
  if (view.byteLength === 0) throw rangeError('the memory', 'at least 1 byte long', shared);
  const buffer = Buffer.from(view.buffer, view.byteOffset, view.byteLength);
  return new Memory({
    length: buffer.length,
    buffer,
    register: (domain, start, end, access) => domain.registerAsync(buffer.subarray(start, end), access),
  });
}

function checkRead(bytesRead: number, target: Uint8Array): void {
  if (bytesRead < target.length) throw new RdmaError('EIO', 'The file has become shorter than its mapping.');
}

/** Read-only memory over a file, or over the range of it from `start` to `end`. It has no `buffer`. */
export async function mapFile(path: string | URL, options: { start?: number; end?: number } = {}): Promise<Memory> {
  const { start: first = 0, end: last } = knownOptions(options, ['start', 'end']);
  // Without O_NONBLOCK, opening a FIFO would wait for a writer.
  const file = await open(path, fileFlags.O_RDONLY | fileFlags.O_NONBLOCK);
  try {
    const status = await file.stat();
    if (!status.isFile()) throw typeError('path', 'that of a regular file', path);
    const length = lengthOfRange(first, last ?? status.size, status.size);
    if (length === 0) throw rangeError('the mapped range', 'at least 1 byte long', length);
    return new Memory({
      length,
      // By its descriptor, since the path may name another file by the time that a peer comes.
      register: (domain, start, end, { remoteRead }) =>
        domain.mapFileAsync(`/proc/self/fd/${file.fd}`, { start: first + start, end: first + end, remoteRead }),
      file: {
        read: async (start, target) =>
          checkRead((await file.read(target, 0, target.length, first + start)).bytesRead, target),
        readSync: (start, target) => checkRead(readSync(file.fd, target, 0, target.length, first + start), target),
      },
      close: () => file.close(),
    });
  } catch (error) {
    await file.close();
    throw error;
  }
}

/** Memory over a dma-buf, such as a GPU's. It has no `buffer`. Keep `fd` open until the memory has closed. */
export async function registerDmabuf(dmabuf: Dmabuf): Promise<Memory> {
  const given = knownOptions(dmabuf, ['fd', 'offset', 'length']);
  const fd = integer('fd', given.fd, 0, 2 ** 31 - 1);
  const offset = integer('offset', given.offset ?? 0, 0);
  return new Memory({
    length: integer('length', given.length, 1),
    register: (domain, start, end, access) =>
      domain.registerDmabufAsync({ fd, offset: offset + start, length: end - start }, access),
  });
}
