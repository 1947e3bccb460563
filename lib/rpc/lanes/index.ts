export * from './connection';
export * from './pipes';
export * from './rdma-lane';
export * from './slice';
export * from './tcp-lane';
