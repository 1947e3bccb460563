export type { RemoteAccess } from './access';
export { AddressHandle, type AddressHandleOptions, type DatagramAddress, type Sender } from './address-handle';
export type { Batch, ReceiveBatch } from './batch';
export {
  CompletionQueue,
  type CompletionQueueEvents,
  type CompletionQueueOptions,
  type ReadyOptions,
} from './completion-queue';
export type { CompletionStatus, OperationName } from './completion-status';
export type { Completions, Received } from './completions';
export type { QueuePairConnectOptions } from './connect-plan';
export { Device, type DeviceEvents, type DeviceInfo, type DeviceLimits } from './device';
export { isAvailable, listDevices, openDevice } from './discovery';
export type { Endpoint, EndpointGid, PeerEndpoint } from './endpoint';
export { type FeatureName, featureNames, type FeatureReport } from './features';
export { type LocalMemory, MemoryRegion, RegionSlice, type ViewConstructor } from './memory-region';
export { MemoryWindow, type MemoryWindowOptions } from './memory-window';
export type * from './operation-options';
export type { Path } from './path';
export type { PkeyLike } from './pkey';
export type { GidEntry, GidType, Port, PortState } from './port';
export { ProtectionDomain } from './protection-domain';
export { type AnyQueuePair, QueuePair } from './queue-pair';
export type { QueuePairAttributes, QueuePairState, RetryOptions } from './queue-pair-attributes';
export type { QueuePairBase } from './queue-pair-base';
export type { QueuePairEvents } from './queue-pair-events';
export type { QueueOptions, QueuePairOptions, QueuePairType } from './queue-pair-options';
export type { Dmabuf, RegionOptions } from './registration';
export { RemoteMemory, type RemoteMemoryJson } from './remote-memory';
export type { EventResource, Resource } from './resource';
export type { AddressVector, GidOptions, RouteOptions } from './routing';
export {
  SharedReceiveQueue,
  type SharedReceiveQueueEvents,
  type SharedReceiveQueueOptions,
} from './shared-receive-queue';
