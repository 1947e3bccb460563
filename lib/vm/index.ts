export { report } from './programs';
export { runInGuests } from './run';
export { type Driver, DRIVERS, type Settings } from './plan';
