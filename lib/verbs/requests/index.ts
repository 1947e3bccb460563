export * from './options';
export * from './plain-send-queue';
export * from './send-queue';
export * from './work-queue';
