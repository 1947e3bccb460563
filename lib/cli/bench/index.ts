export { addBenchCommand } from './command';
