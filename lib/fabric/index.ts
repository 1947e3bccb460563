export * from './public';
export { deviceNameOf } from './ports';
export { MAX_REMOTE_PORT } from './remote-counters';
export { MAX_UNICAST_LID } from './subnet';
export { MAX_QOS_CLASS } from './query-path';
