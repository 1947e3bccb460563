/**
 * Calls between services, and transfers that copy nothing, over RDMA or TCP.
 * @packageDocumentation
 */

export { allocate, mapFile, type Memory, type MemorySlice, register, registerDmabuf } from './memory';
export {
  type ArgumentOf,
  type Arrived,
  type Call,
  connect,
  type ConnectOptions,
  type Lease,
  type LendOptions,
  listen,
  type ListenOptions,
  type Methods,
  type Peer,
  type PeerEvents,
  type PeerOptions,
  type PeerStats,
  type RailAddress,
  type ResultOf,
  type Server,
  type ServerEvents,
  type UnknownMethods,
} from './peer';
export type { RailStats } from './session';
export type { BlockList, Token, TransferOptions } from './transfers';
export type { WaitOptions } from './protocol';
