// Tests are plain JavaScript run against dist/, because a transform is too slow inside an emulated guest.
module.exports = {
  roots: ['<rootDir>/test'],
  transform: {},
  testTimeout: 180_000,
  // Looking a global up through jest's sandbox costs more than most of what the library does with it.
  sandboxInjectedGlobals: ['Array', 'BigInt', 'Math', 'Number', 'Object', 'Promise'],
};
