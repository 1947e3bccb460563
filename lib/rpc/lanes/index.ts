export * from './connection';
export * from './pipes';
export * from './rdma-lane';
export * from './tcp-lane';
