export * from './block-list';
export * from './operations';
export * from './options';
export * from './request';
export * from './send-queue';
export * from './work-queue';
