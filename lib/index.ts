/**
 * Real RDMA for Node.js: devices, memory, queue pairs, connections and what each device can do.
 * @packageDocumentation
 */

export * from './capabilities';
export * from './cm';
export { RdmaError, type RdmaErrorCode } from './errors';
export * from './verbs';
