export * from './budget';
export * from './inflow';
export * from './item-pump';
export * from './item-queue';
export * from './writer';
