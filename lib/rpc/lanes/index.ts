export * from './connection';
export * from './rdma-lane';
export * from './slice';
export * from './tcp-lane';
