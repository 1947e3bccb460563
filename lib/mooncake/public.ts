/**
 * The protocol of Mooncake's Transfer Engine, by which Node moves bytes to and from workers in Python, C++, Rust and Go.
 * @packageDocumentation
 */

export { allocate, mapFile, type Memory, type MemorySlice, register, registerDmabuf } from '../memory';
export type { WaitOptions } from '../support';
export type { BlockList, LocalBytes, ProgressOptions, RangesOptions, TransferOptions } from '../transfer';
export {
  createEngine,
  Engine,
  type EngineEvents,
  type EngineStats,
  type ExposeOptions,
  type Notification,
} from './engine';
export { type Address, type RemoteBuffer, Segment } from './initiator';
export type { EngineOptions } from './options';
export { type Caller, Exposed } from './responder';
