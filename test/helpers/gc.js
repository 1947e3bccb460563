const { setFlagsFromString } = require('node:v8');
const { runInNewContext } = require('node:vm');

setFlagsFromString('--expose-gc');
const gc = runInNewContext('gc');

/** Collects garbage, and gives finalizers their turns. */
async function collectGarbage(rounds = 2) {
  while (rounds-- > 0) {
    await new Promise(setImmediate);
    gc();
  }
  await new Promise(setImmediate);
}

module.exports = { collectGarbage };
