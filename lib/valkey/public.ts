/**
 * Connections to Valkey over RDMA, for ioredis and iovalkey or as a bare stream.
 * @packageDocumentation
 */

export { Connector, type ConnectorClass } from './connector';
export type { ConnectOptions, ConnectorOptions } from './options';
export { connect, type ValkeySocket } from './socket';
