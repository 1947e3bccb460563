import { Control, Descriptor, Operation } from '../../binding';
import { RemoteMemory } from '../memory/remote-memory';
import type { MemoryRegion } from '../objects/memory-region';
import type { ProtectionDomain } from '../objects/protection-domain';
import type { QueuePairSettings, QueuePairType } from '../queue-pair/settings';
import { MAX_MESSAGE_BYTES, WorkQueue } from './work-queue';

const NOWHERE = new RemoteMemory({ address: 0, key: 0, length: 0 });

/** A send queue's limits, and its short path. It only says yes or no; SendQueue does the rest and names the faults. */
export class PlainSendQueue extends WorkQueue {
  /** False once a connection has agreed on no reads, which some drivers would then queue for ever. */
  mayRead = true;
  protected readonly type: QueuePairType;
  protected readonly maxInlineBytes: number;
  protected readonly maxMessageBytes: number;
  /** The longest plain request. It is a small integer to the compiler, and 0 where each send needs an address. */
  private readonly maxPlainBytes: number;
  // The last plain request's remote memory, which cannot change, unpacked.
  private lastRemote = NOWHERE;
  private remoteKey = 0;
  private remoteLow = 0;
  private remoteHigh = 0;

  constructor(domain: ProtectionDomain, settings: QueuePairSettings) {
    super(domain, settings.sendDepth, settings.maxSegments);
    const { type, port } = settings;
    this.type = type;
    this.maxInlineBytes = settings.maxInlineBytes;
    this.maxMessageBytes =
      type === 'ud' ? port.mtuBytes : Math.min(port.maxMessageBytes || Infinity, MAX_MESSAGE_BYTES);
    this.maxPlainBytes = type === 'ud' ? 0 : Math.min(this.maxMessageBytes, 2 ** 30) | 0;
  }

  // V8 inlines only so many bytes into one caller, so these are small and a send does not share a write's code.

  /** Like `stagePlain`, for a send. */
  stagePlainSend(control: number, id: number, region: MemoryRegion, offset: number, length: number): boolean {
    if (typeof length !== 'number' || length > this.maxPlainBytes) return false;
    return this.stagePlain(
      length > this.maxInlineBytes ? control : control | Control.Inline,
      id,
      region,
      offset,
      length,
      0,
    );
  }

  /** Like `stagePlain`, for a write or read. */
  stagePlainAccess(
    control: number,
    id: number,
    region: MemoryRegion,
    offset: number,
    length: number,
    remote: RemoteMemory,
    remoteOffset: number,
  ): boolean {
    if (typeof length !== 'number' || length > this.maxPlainBytes) return false;
    if ((control & Control.OperationMask) === Operation.Read) {
      if (this.type !== 'rc' || !this.mayRead) return false;
    } else if (length <= this.maxInlineBytes) {
      control |= Control.Inline;
    }
    if (remote !== this.givenRemote || remote === null) {
      if (!this.giveRemote(remote)) return false;
      control |= Control.NewRemote;
    }
    if (typeof remoteOffset !== 'number' || remoteOffset >>> 0 !== remoteOffset) return false;
    if (remoteOffset + length > this.lastRemote.length) return false;
    if (this.stagePlain(control, id, region, offset, length, remoteOffset) === false) return false;
    if ((control & Control.NewRemote) !== 0) this.givenRemote = this.lastRemote;
    return true;
  }

  private giveRemote(remote: unknown): boolean {
    this.givenRemote = null;
    if (remote !== this.lastRemote) {
      if (!(remote instanceof RemoteMemory)) return false;
      this.lastRemote = remote;
      this.remoteKey = remote.key | 0;
      this.remoteLow = remote.low;
      this.remoteHigh = remote.high;
    }
    const { at, words } = this;
    words[at + Descriptor.RemoteKey] = this.remoteKey;
    words[at + Descriptor.RemoteAddress] = this.remoteLow;
    words[at + (Descriptor.RemoteAddress + 1)] = this.remoteHigh;
    return true;
  }
}
