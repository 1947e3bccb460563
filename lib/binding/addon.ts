import type { Backing } from './layout';
import { loadAddon } from './load';
import type { Handle } from './types';
import type * as Native from './types';

interface Addon {
  /** The addon holds the listener weakly. */
  listen(handle: Handle, listener: Native.Listener): void;
  /** Closes it and all that depends on it, and returns their listeners, children first. */
  close(handle: Handle): Native.Listener[];
  /** Closes it once no work holds it. */
  abandon(handle: Handle): void;

  listDevices(): Native.NativeIdentity[];
  openDevice(key: string): Handle;
  queryDevice<Limits>(device: Handle): Native.NativeDevice<Limits>;
  setQuirks(device: Handle, bits: number): void;
  /** A number that differs once a port has changed, even if the event loop has not heard of it yet. */
  countPortChanges(device: Handle): number;
  queryPort(device: Handle, port: number): Native.NativePort;
  queryGids(device: Handle, capacity: number): Native.NativeGid[];
  queryPkey(device: Handle, port: number, index: number): number;
  tryQueuePair(device: Handle, type: number, inlineBytes: number, extendedOperations: number): void;
  trySendQueue(
    device: Handle,
    type: number,
    inlineBytes: number,
    extendedOperations: number,
    depth: number,
    segments: number,
  ): void;
  tryPost(device: Handle, type: number, inlineBytes: number, extendedOperations: number, opcode: number): boolean;

  createProtectionDomain(device: Handle): Handle;
  createRegion(domain: Handle, ...what: Native.RegionArguments): Native.RegionHandle;
  createRegionAsync(domain: Handle, ...what: Native.RegionArguments): Promise<Native.RegionHandle>;
  /** Makes closing it leave the deregistration to `deregisterAsync`. */
  postponeDeregistration(region: Handle): void;
  /** Says whether the driver did so. */
  deregisterAsync(closedRegion: Handle): Promise<boolean>;
  allocatePages(length: number, backing: Backing): Native.NativePages;
  /** These two add to a count that all threads share, and return it. A thread's claimed bytes end with it. */
  addClaimedBytes(account: number, bytes: number): number;
  addShortages(count: number): number;
  /** Says that JavaScript or a peer may write to it, so that its bytes must outlive it. */
  handOut(region: Handle): void;
  prefetch(region: Handle, offset: number, length: number, write: boolean): void;
  createWindow(domain: Handle, type: number): Native.HeldHandle;
  queryWindow(window: Handle): {
    binding: boolean;
    invalidating: boolean;
    key?: number;
    address: bigint;
    length: number;
  };
  createAddressHandle(domain: Handle, address: Native.NativeAddress): Native.HeldHandle;
  startRouteTrial(device: Handle, address: Native.NativeAddress): Handle;

  createCompletionQueue(
    device: Handle,
    depth: number,
    ring: Int32Array,
    capacity: number,
    followUp: Native.FollowUp,
    vector: number,
  ): Native.CompletionQueueHandle;
  resizeCompletionQueue(queue: Handle, depth: number): void;
  createSharedReceiveQueue(
    domain: Handle,
    shape: Native.QueueShape,
    datagram: boolean,
  ): Native.SharedReceiveQueueHandle;
  setLowWaterMark(queue: Handle, count: number): void;
  createQueuePair(
    domain: Handle,
    completions: Handle,
    shared: Handle | undefined,
    options: Native.NativeQueuePairOptions,
  ): Native.QueuePairHandle;
  modifyQueuePair(queuePair: Handle, attributes: Partial<Native.NativeAttributes>, mask: number): void;
  queryQueuePair(queuePair: Handle, mask: number): Native.NativeAttributes;
  /** Returns the number of runs, or for an index that is out of range its position, complemented. */
  loadBlocks(
    queuePair: Handle,
    id: number,
    locals: Uint32Array,
    remotes: Uint32Array,
    localCount: number,
    remoteCount: number,
    blockBytes: number,
    longestRun: number,
  ): number;
  unloadBlocks(queuePair: Handle, id: number): void;
  attachMulticast(queuePair: Handle, gid: Buffer, lid: number): void;
  detachMulticast(queuePair: Handle, gid: Buffer, lid: number): void;

  createIdentifier(portSpace: number): Handle;
  setIdentifierOption(identifier: Handle, option: number, value: number): void;
  bindAddress(identifier: Handle, address: Buffer): void;
  startListening(identifier: Handle, backlog: number): void;
  resolveAddress(identifier: Handle, source: Buffer | undefined, destination: Buffer, timeout: number): void;
  resolveRoute(identifier: Handle, timeout: number): void;
  queryIdentifier(identifier: Handle): Native.NativeIdentifier;
  attributesForState(identifier: Handle, state: number): { attributes: Native.NativeAttributes; mask: number };
  attachQueuePair(identifier: Handle, queuePair: Handle): void;
  keepAlive(identifier: Handle, alive: boolean): void;
  connect(identifier: Handle, parameters: Native.ConnectionParameters, privateData: Buffer): void;
  establish(identifier: Handle): void;
  accept(identifier: Handle, parameters: Native.ConnectionParameters, privateData: Buffer): void;
  reject(identifier: Handle, privateData: Buffer): void;
  disconnect(identifier: Handle): void;
  notifyEstablished(identifier: Handle): void;
  joinMulticast(identifier: Handle, group: Buffer): void;
  /** The effective user ID of the process at the other end of a Unix socket. */
  userOfPeer(fd: number): number;
}

export function addon(): Addon {
  return loadAddon<Addon>();
}
