export { Agent, type AgentOptions } from './agent';
export {
  ChannelGroup,
  type ChannelGroupEvents,
  type ChannelOptions,
  connectGroup,
  type GroupOptions,
} from './channel-group';
export type { Handshake, SocketOptions } from './options';
export {
  createServer,
  type HandshakeRequest,
  type ListenArguments,
  type ListenOptions,
  Server,
  type ServerEvents,
  type ServerOptions,
} from './server';
export { connect, connect as createConnection, type ConnectArguments, type ConnectOptions, Socket } from './socket';
