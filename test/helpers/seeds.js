// Model and property tests always play their fixed seeds, so that a usual run does not depend on luck. They also play
// those in RDMA_VERBS_SEED, where `--all` puts a fresh one.
const FURTHER_SEEDS = (process.env.RDMA_VERBS_SEED ?? '')
  .split(',')
  .filter((written) => written.trim() !== '')
  .map(Number);
if (!FURTHER_SEEDS.every(Number.isInteger))
  throw new Error('RDMA_VERBS_SEED takes whole numbers, with commas between.');

/** For a table of tests that has the seed in its names. */
const seedsWith = (...fixedSeeds) => [...new Set([...fixedSeeds, ...FURTHER_SEEDS])];

/** Declares a test for each seed, and gives `body` that seed. */
function testWithSeeds(name, fixedSeed, body, timeLimit) {
  test(name, () => body(fixedSeed), timeLimit);
  for (const seed of FURTHER_SEEDS) test(`${name}, with seed ${seed}`, () => body(seed), timeLimit);
}

/** Gives a function that returns whole numbers below its argument. */
function randomFrom(seed) {
  let state = seed * 0x9e37_79b9;
  return (below) => Math.floor(((state = (Math.imul(state, 1_664_525) + 1_013_904_223) >>> 0) / 2 ** 32) * below);
}

module.exports = { randomFrom, seedsWith, testWithSeeds };
