export * from './borrower';
export * from './lanes';
export * from './lender';
export * from './token';
export * from './transfers';
