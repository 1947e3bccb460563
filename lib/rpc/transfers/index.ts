export * from './borrower';
export * from './lanes';
export * from './lender';
export * from './plan';
export * from './transfers';
