export * from './channel-group';
export * from './coordinator';
