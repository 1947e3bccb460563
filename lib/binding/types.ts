import type { Backing, Notice } from './layout';

// The addon's data, in verbs' own codes.

declare const brand: unique symbol;

/** A type-tagged native object. Collecting it closes the resource. */
export interface Handle {
  readonly [brand]: true;
}

export type Listener = (notice: Notice, value: number, detail?: unknown) => void;

export interface HeldHandle extends Handle {
  /** The slot and generation by which descriptors name it. */
  readonly ticket: number;
}

/** Zeroed pages that belong to no device. */
export interface NativePages {
  readonly buffer: ArrayBuffer;
  readonly handle: object;
}

/** A user's bytes, a range of existing pages, or a length of new ones. A file or a dma-buf has a descriptor and an offset. */
export type RegionArguments =
  | [view: DataView, access: number]
  | [pages: NativePages['handle'], access: number, offset: number, length: number]
  | [length: number, access: number, backing: Backing, fd?: number, offset?: number];

export interface RegionHandle extends HeldHandle {
  readonly address: bigint;
  readonly key: number;
  readonly buffer?: ArrayBuffer;
}

/** How the scheduler has the addon run a round after a wake-up. */
export interface FollowUp {
  /** A FollowUpState. */
  readonly state: Int32Array;
  /** Returns whether it left promise reactions or notices to run. */
  round(): boolean;
  /** Called then, in a callback scope, whose end runs the reactions. */
  finish(): void;
}

export interface CompletionQueueHandle extends Handle {
  readonly poll: () => void;
  readonly wait: () => void;
  readonly rest: () => void;
}

export interface QueuePairHandle extends Handle {
  readonly number: number;
  readonly sendSlot: number;
  readonly receiveSlot: number;
  readonly postSends: () => void;
  readonly postReceives: () => void;
}

export interface SharedReceiveQueueHandle extends Handle {
  readonly slot: number;
  readonly post: () => void;
}

export interface QueueShape {
  ring: Int32Array;
  depth: number;
  segments: number;
}

export interface NativeQueuePairOptions {
  type: number;
  extendedOperations: number;
  maxInlineBytes: number;
  sends: QueueShape;
  receives: QueueShape;
}

export interface NativeIdentity {
  /** Tells it from every other device, whatever they are called now. */
  key: string;
  /** What it was called when libibverbs first saw it. */
  firstName: string;
  /** Its verbs node's folder in sysfs, or nothing if it has none. */
  folder: string;
  guid: Buffer;
  transport: number;
}

export interface NativeDevice<Limits> extends NativeIdentity {
  limits: Limits;
  firmwareVersion: string;
  vendorId: number;
  partId: number;
  portCount: number;
  flags: bigint;
  atomics: boolean;
  onDemandPaging: boolean;
  /** False if MLX5_SCATTER_TO_CQE is 0. */
  scattersToCompletions: boolean;
}

export interface NativePort {
  state: number;
  mtu: number;
  maxMtu: number;
  maxMessageBytes: number;
  lid: number;
  lidMaskBits: number;
  subnetManagerLid: number;
  width: number;
  speed: number;
  gidCount: number;
  pkeyCount: number;
  ethernet: boolean;
  needsRouteHeader: boolean;
}

export interface NativeGid {
  port: number;
  index: number;
  type: number;
  gid: Buffer;
  networkInterface?: string;
}

export interface NativeAddress {
  port: number;
  lid: number;
  sourcePathBits: number;
  serviceLevel: number;
  rate: number;
  global: number;
  gid: Buffer;
  gidIndex: number;
  flowLabel: number;
  hopLimit: number;
  trafficClass: number;
}

export interface NativeAttributes {
  state: number;
  port: number;
  pkeyIndex: number;
  queueKey: number;
  access: number;
  address: NativeAddress;
  mtu: number;
  remoteQueuePairNumber: number;
  receiveSequenceNumber: number;
  sendSequenceNumber: number;
  readDepth: number;
  responderDepth: number;
  ackTimeout: number;
  retryCount: number;
  receiverNotReadyRetryCount: number;
  receiverNotReadyDelay: number;
  notifyWhenDrained: number;
  migrationState: number;
  alternateAddress: NativeAddress;
  alternatePort: number;
  alternatePkeyIndex: number;
  alternateAckTimeout: number;
}

export interface NativePath {
  sourceGid: Buffer;
  destinationGid: Buffer;
  sourceLid: number;
  destinationLid: number;
  pkey: number;
  flowLabel: number;
  serviceLevel: number;
  trafficClass: number;
  hopLimit: number;
  mtu: number;
  rate: number;
  packetLifetime: number;
}

export interface NativeIdentifier {
  local: Buffer;
  remote: Buffer;
  port: number;
  /** The `key` and the `firstName` of its device, once it has one. */
  deviceKey?: string;
  firstDeviceName?: string;
  path?: NativePath;
}

export interface ConnectionParameters {
  queuePairNumber: number;
  sharesReceives: boolean;
  readDepth: number;
  responderDepth: number;
  retryCount: number;
  receiverNotReadyRetryCount: number;
}

/** An rdma_cm event. The depths come with connections, the address and keys with datagrams. */
export interface EventDetail {
  status: number;
  privateData: Buffer;
  request: Handle;
  readDepth: number;
  responderDepth: number;
  address: NativeAddress;
  queuePairNumber: number;
  queueKey: number;
}
