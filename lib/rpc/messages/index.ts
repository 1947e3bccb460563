export * from './budget';
export * from './gathering';
export * from './inflow';
export * from './item-pump';
export * from './item-queue';
export * from './writer';
