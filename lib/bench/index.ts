export * from './public';
export { DEFAULT_PORT, MAX_DEPTH } from './common';
export { LAYERS, measureSettingsFrom } from './options';
export { MAX_QUEUE_PAIRS, MAX_SIZE, OPERATIONS } from './verbs';
export { loopbackOptions } from './loopback';
export { cpuMicrosecondsOf } from './layers';
