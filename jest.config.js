// Tests are plain JavaScript run against dist/, because a transform is too slow inside an emulated guest.
module.exports = { roots: ['<rootDir>/test'], transform: {}, testTimeout: 120_000 };
