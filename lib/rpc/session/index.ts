export * from './dialler';
export * from './rails';
export * from './session';
