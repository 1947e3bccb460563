// A limit on locked memory for the stand-in, which has no kernel to set one or to count.
const { pinBudget } = require('../../dist/memory');
const { standIn } = require('../stand-in/control');

const pinnedBytes = () => standIn.counts().pinnedBytes;

/** Gives a function that lets the rest of a test pin so many more bytes. */
function useLimit() {
  const { readKernel } = pinBudget;
  afterAll(() => pinBudget.read());
  afterEach(() => {
    standIn.restore();
    Object.assign(pinBudget, { readKernel, shortUntil: 0 });
    pinBudget.read();
  });
  return (limitBytes) => {
    const before = pinnedBytes();
    standIn.limitPinning(before + limitBytes);
    pinBudget.readKernel = () => ({ limitBytes, pinnedBytes: pinnedBytes() - before });
    pinBudget.read();
  };
}

module.exports = { pinnedBytes, useLimit };
