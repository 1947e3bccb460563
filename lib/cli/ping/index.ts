export { addPingCommand } from './command';
