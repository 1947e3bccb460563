/**
 * Sockets and channel groups over RDMA, with the API of `node:net`, and what puts HTTP and TLS on them.
 * @packageDocumentation
 */

export { isIP, isIPv4, isIPv6 } from 'node:net';
export type {
  Fallback,
  FallbackOptions,
  Handshake,
  HandshakeRequest,
  LinkStats,
  OnReadOptions,
  SharingOptions,
  SkippedPair,
  Transport,
  TransportOptions,
} from '../transport';
export { ChannelGroup, type ChannelGroupEvents, type ChannelOptions, connectGroup, type GroupOptions } from './groups';
export {
  Agent,
  type AgentOptions,
  type Connector,
  connector,
  type ConnectorOptions,
  connectTls,
  HttpsAgent,
  type HttpsAgentOptions,
  serve,
  type ServeOptions,
  type TlsConnectOptions,
} from './http';
export {
  createServer,
  type ListenArguments,
  type ListenOptions,
  Server,
  type ServerEvents,
  type ServerOptions,
  type ServerStats,
} from './server';
export {
  connect,
  type ConnectArguments,
  type ConnectOptions,
  connect as createConnection,
  type LookupOptions,
  Socket,
  type SocketOptions,
  type SocketStats,
  type Traffic,
} from './socket';
