// What Mooncake's engines say to each other by TCP. docs/mooncake.md describes it.
export * from './exchange';
export * from './messages';
