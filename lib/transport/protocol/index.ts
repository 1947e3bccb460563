// The socket protocol, without I/O. docs/socket-protocol.md is the specification.
export * from './failures';
export * from './frames';
export * from './hello';
export * from './receiver';
export * from './sender';
