export { batchDriver } from './batch-driver';
export { addBenchCommand } from './command';
export { openRig } from './lanes';
export { Bench, type Result } from './measure';
export { promiseDriver } from './promise-driver';
