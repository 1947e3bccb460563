import { closedError, copyBytes, RdmaError, stateError } from '../support';
import type { MemoryRegion, ProtectionDomain, RemoteAccess } from '../verbs';

/** Where the bytes of a Memory are. */
export interface Source {
  readonly length: number;
  readonly buffer?: Buffer;
  /** A mapped file is read-only, and has these in place of a buffer. */
  readonly file?: {
    read(start: number, target: Uint8Array): Promise<void>;
    readSync(start: number, target: Uint8Array): void;
  };
  /** An ordinary Buffer has none, since it could be freed under the device. */
  readonly register?: (
    domain: ProtectionDomain,
    start: number,
    end: number,
    access: RemoteAccess,
  ) => Promise<MemoryRegion>;
  close?(): Promise<void>;
}

/** A lease or a transfer. */
export interface MemoryUser {
  /** Resolves once it has let go of the memory. */
  stop(reason: Error): Promise<void>;
}

/** A registration that is kept for later work. */
export interface RegistrationHolder {
  release(): Promise<void>;
}

/** A range of a backing. */
export interface Part {
  readonly backing: Backing;
  readonly offset: number;
  readonly length: number;
  /** A Memory closes once nothing has this any more. */
  readonly owner?: object;
}

/** A range that is to be copied. */
export interface LocalRun {
  readonly local: number;
  readonly length: number;
}

/** What a Memory and its slices share: the bytes, and who must let go of them before it has closed. */
export class Backing {
  readonly users = new Set<MemoryUser>();
  readonly holders = new Set<RegistrationHolder>();
  closing: Promise<void> | undefined = undefined;
  /** A write from it has failed. Soft-iWARP may yet send what it holds later, so it must hold nobody else's bytes. */
  isSpoiled = false;

  /** A snapshot's registration goes when it is not used. */
  constructor(
    readonly source: Source,
    readonly isSnapshot = false,
  ) {}

  /** Only a dma-buf is out of the processor's reach, and it does not count as locked memory. */
  get isInHostMemory(): boolean {
    return (this.source.buffer ?? this.source.file) !== undefined;
  }

  /** Whether it is neither closed nor detached. */
  get isUsable(): boolean {
    const { buffer, length } = this.source;
    return this.closing === undefined && (buffer?.length ?? length) === length;
  }

  /** Throws unless it can be used so. */
  check(stores: boolean, copies: boolean): void {
    if (this.closing !== undefined) throw closedError('memory');
    if (stores && this.source.file) throw new TypeError('A mapped file is read-only, so nothing can be stored in it.');
    if (this.source.buffer !== undefined) this.intactBuffer();
    if (copies && !this.isInHostMemory) {
      throw new RdmaError('ERR_RDMA_UNSUPPORTED', "TCP cannot reach a dma-buf. Use transport 'rdma'.", {
        feature: 'dmabuf',
      });
    }
  }

  /** Some of its bytes, to be used at once. It blocks for a file, so that is for a few only. */
  view(start: number, length: number): Uint8Array {
    const { file } = this.source;
    this.check(false, true);
    if (file === undefined) return this.intactBuffer().subarray(start, start + length);
    const bytes = Buffer.allocUnsafe(length);
    file.readSync(start, bytes);
    return bytes;
  }

  /** Copies the runs into `target`, one after the other. Only a file makes it wait. */
  gather(runs: LocalRun[], target: Buffer): Promise<unknown> | undefined {
    const { file } = this.source;
    const reads = [];
    let at = 0;
    for (const { local, length } of runs) {
      if (file === undefined) copyBytes(this.intactBuffer(), local, length, target, at);
      else reads.push(file.read(local, target.subarray(at, at + length)));
      at += length;
    }
    return reads.length === 0 ? undefined : Promise.all(reads);
  }

  scatter(runs: LocalRun[], bytes: Buffer): void {
    let at = 0;
    for (const { local, length } of runs) {
      copyBytes(bytes, at, length, this.intactBuffer(), local);
      at += length;
    }
  }

  close(): Promise<void> {
    return (this.closing ??= this.letGo());
  }

  private intactBuffer(): Buffer {
    const { buffer, length } = this.source;
    if (buffer?.length === length) return buffer;
    throw stateError('The buffer has been detached or shrunk, so its bytes cannot be moved.');
  }

  private async letGo(): Promise<void> {
    await Promise.all([...this.users].map((user) => user.stop(closedError('memory'))));
    await Promise.all([...this.holders].map((holder) => holder.release()));
    await this.source.close?.();
  }
}

/** All of an ordinary buffer, which only copies reach. */
export function partOver(buffer: Buffer): Part {
  return { backing: new Backing({ length: buffer.length, buffer }), offset: 0, length: buffer.length };
}
