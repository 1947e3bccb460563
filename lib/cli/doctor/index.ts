export { addDoctorCommand } from './command';
