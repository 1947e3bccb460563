/**
 * Sockets and channel groups over RDMA, with the API of `node:net`.
 * @packageDocumentation
 */

export { Agent, type AgentOptions } from './agent';
export {
  ChannelGroup,
  type ChannelGroupEvents,
  type ChannelOptions,
  connectGroup,
  type GroupOptions,
} from './channel-group';
export type { ConnectArguments, ConnectOptions } from './connect-options';
export type { Handshake, SocketOptions } from './options';
export { createServer, Server, type ServerEvents } from './server';
export type { HandshakeRequest, ListenArguments, ListenOptions, ServerOptions } from './server-options';
export { connect, connect as createConnection, Socket } from './socket';
