// What a session needs of RDMA or TCP.
import type { Address, DestinationOptions } from '../../cm';
import type { Link, PendingHandshake, Progress } from '../../net';
import type { Origin } from '../../support';
import type { RemoteMemory } from '../../verbs';
import type { Domain, Part } from '../memory';
import type { Opening } from '../protocol';
import type { Slice } from './slice';

/** A rail's link. */
export type Wire = Pick<
  Link,
  | 'onChange'
  | 'localAddress'
  | 'remoteAddress'
  | 'available'
  | 'isDown'
  | 'failure'
  | 'write'
  | 'read'
  | 'readInto'
  | 'notifySoon'
  | 'close'
  | 'abort'
  | 'setKeepAlive'
  | 'deviceName'
>;

/** A connection that carries slices. */
export interface Channel {
  /** Called when it has failed, or the peer has closed it. */
  onLost: (error: Error | undefined) => void;
  /** Whether it can carry no more. */
  readonly broken: boolean;
  /** Whether a read can bring bytes that were stored after its lease ended. */
  readonly readsLate: boolean;
  /** Whether a write is done once the peer's card has it, which may be before it is in memory. */
  readonly needsConfirming: boolean;
  /** Whether a slice is waiting for its memory to be registered, so that `confirm` would pass it. */
  readonly hasUnposted: boolean;
  /** What the peer reads to confirm its writes. */
  readonly scratch: RemoteMemory | undefined;
  /** Takes the peer's scratch byte. `first` is for the side that dialled. */
  begin(peerScratch: RemoteMemory | undefined, first: boolean): Promise<void>;
  /** Once this has settled, the slice's local memory is left alone. */
  move(slice: Slice, key: RemoteMemory | undefined): Promise<void>;
  /** Resolves once every write that was posted before it is in the peer's memory. */
  confirm(): Promise<void>;
  /** When this returns, nothing more comes in through it. */
  close(): void;
}

/** What a channel needs of its session. */
export interface Site {
  /** With RDMA. */
  readonly domain: Domain | undefined;
  /** For TCP, where the library does a device's checking: the bytes of a lease that is open and has the right. */
  findLease(id: number, right: number): Part | undefined;
  readonly signal: AbortSignal;
}

/** Where a rail goes. */
export interface Target extends Pick<DestinationOptions, 'host' | 'family' | 'localAddress'> {
  port: number;
}

/** A connection to a server whose opening has been read. It is a link only if it has a wire. */
export interface Visitor {
  readonly opening: Opening;
  readonly deviceName: string | undefined;
  readonly wire: Wire | undefined;
  /** Absent if it cannot be a lane. */
  readonly acceptLane: ((site: Site, welcome: Buffer) => Promise<Channel>) | undefined;
  refuse(refusal: Buffer): void;
}

/** What a listener does with its connections. */
export interface Reception {
  readonly handshakeTimeout: number;
  readonly origin: Origin;
  /** Until this has settled, the connection counts as a handshake. */
  receive(visitor: Visitor, handshake: PendingHandshake): Promise<void>;
  /** The answer to an opening that cannot be read. */
  refusalOf(error: Error): Buffer;
  onHandshakeError(error: Error, peer: Address): void;
  /** It cannot go on listening, or without an error, the primary of its cluster wants it to finish. */
  onStop(error: Error | undefined): void;
}

export interface Acceptor {
  readonly address: Address;
  readonly rdmaAddress: Address | undefined;
  /** Has new clients go to the other workers that share its port. */
  withdraw(): void;
  /** Also ends the handshakes under way. It resolves once a shared port has been handed over. */
  close(): Promise<void>;
}

export interface LinkDialing {
  timeout: number;
  signal: AbortSignal;
  /** Lets a server's workers choose who serves it. */
  affinity?: number;
  progress?: Progress;
}

export interface Transport {
  readonly name: 'rdma' | 'tcp';
  dialLink(target: Target, dialing: LinkDialing): Promise<Wire>;
  /** Dials the other end of `beside` again. */
  dialLane(beside: Wire, opening: Buffer, site: Site): Promise<Channel>;
}
