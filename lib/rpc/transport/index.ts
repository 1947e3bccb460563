import { rdma } from './rdma';
import { tcp } from './tcp';

export * from './greeting';
export * from './listen';
export * from './slice';
export * from './types';

export const TRANSPORTS = { rdma, tcp };
