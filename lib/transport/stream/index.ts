export * from './adapter';
export { onreadFrom, type OnReadOptions } from './onread';
