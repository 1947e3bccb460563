export * from './channel-group';
export * from './coordinator';
export * from './channel-header';
