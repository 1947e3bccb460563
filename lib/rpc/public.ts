/**
 * Calls between services, and transfers that copy nothing, over RDMA or TCP.
 * @packageDocumentation
 */

export type { CallOptions } from './calls';
export { allocate, mapFile, type Memory, type MemorySlice, register, registerDmabuf } from '../memory';
export {
  type ArgumentOf,
  type Call,
  type CallArguments,
  type CallName,
  connect,
  type ConnectOptions,
  connectPool,
  type ItemOf,
  type ItemStream,
  type Lease,
  type LendOptions,
  listen,
  type ListenOptions,
  type Methods,
  type Peer,
  type PeerEvents,
  type PeerOptions,
  type PeerRequest,
  type PeerStats,
  type Pool,
  type PoolCallOptions,
  type PoolEvents,
  type PoolOptions,
  type PoolServer,
  type RailAddress,
  type ResultOf,
  type ReturnOf,
  type Server,
  type ServerEvents,
  type ServerStats,
  type StreamName,
  type Totals,
  type UnknownMethods,
  type Workload,
} from './peer';
export type { RailStats } from './session';
export type { WaitOptions } from '../support';
export type {
  BlockList,
  LocalBytes,
  ProgressOptions,
  RailShare,
  RangesOptions,
  TransferOptions,
  TransferStats,
} from '../transfer';
export type { Token } from './transfers';
export type { AnyFunction, Arrived, FieldOf, NonValue, PlainValue, Sendable, Travelling } from './values';
