import type { Domain, Part, Staging } from '../../memory';
import type { Slice, Stoppable } from '../../transfer';
import type { RemoteMemory } from '../../verbs';

/** A connection that carries slices. */
export interface LaneConnection {
  /** Called when it has failed, or the peer has closed it. */
  onLost: (error: Error | undefined) => void;
  /** Whether it can carry no more. */
  readonly broken: boolean;
  /** Whether a read can bring bytes that were stored after its lease ended. */
  readonly readsLate: boolean;
  /** Whether a write is done once the peer's card has it, which may be before it is in memory. */
  readonly needsConfirming: boolean;
  /** Whether a slice has yet to be posted in full, so that `confirm` would pass it. */
  readonly hasUnposted: boolean;
  /** How many slices wait for their memory to be registered or for staging, which is not the lane's fault. */
  readonly waitingSlices: number;
  /** The longest slice that it can carry, if that is more than `sliceBytes`, and otherwise 0. */
  readonly maxSliceBytes: number;
  /** What the peer reads to confirm its writes, if it posts here. */
  readonly scratch: RemoteMemory | undefined;
  /** Takes the peer's scratch byte, from its LaneReady. The side that dialled sends its own only after this. */
  begin(peerScratch: RemoteMemory | undefined): Promise<void>;
  /** Once this has settled, the slice's local memory is left alone. */
  move(slice: Slice, key: RemoteMemory | undefined, transfer: Stoppable): Promise<void>;
  /** Resolves once every write that was posted before it is in the peer's memory. */
  confirm(): Promise<void>;
  /** When this returns, nothing more comes in through it. */
  close(): void;
}

/** What a lane needs of its session. */
export interface LaneContext {
  /** With RDMA. */
  readonly domain: Domain | undefined;
  /** With RDMA, only one side does. */
  readonly posts: boolean;
  readonly staging: Staging;
  /** For TCP, where the library does a device's checking: the bytes of a lease that is open and has the right. */
  findLease(id: number, right: number): Part | undefined;
  readonly signal: AbortSignal;
}
