export * from './channel-header';
export * from './failures';
export * from './frames';
export * from './hello';
