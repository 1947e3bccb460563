/**
 * Sockets and channel groups over RDMA, with the API of `node:net`.
 * @packageDocumentation
 */

export { ChannelGroup, type ChannelGroupEvents, type ChannelOptions, connectGroup, type GroupOptions } from './groups';
export type { Handshake, SocketOptions } from './handshake';
export { Agent, type AgentOptions } from './http';
export {
  createServer,
  type HandshakeRequest,
  type ListenArguments,
  type ListenOptions,
  Server,
  type ServerEvents,
  type ServerOptions,
} from './server';
export {
  connect,
  type ConnectArguments,
  type ConnectOptions,
  connect as createConnection,
  type OnReadOptions,
  Socket,
} from './socket';
