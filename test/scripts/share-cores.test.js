// Runs in: unit
const { setImmediate: turn } = require('node:timers/promises');
const fc = require('fast-check');
const { shareCores } = require('../../scripts/share-cores');
const { testWithSeeds } = require('../helpers/seeds');

/** Runs jobs that last for some turns of the event loop, and gives what was running as each one started. */
async function startsOf(plans, cores) {
  const running = new Set();
  const starts = [];
  const jobs = plans.map((plan, index) => ({
    cores: plan.cores,
    async run() {
      running.add(index);
      starts.push([...running]);
      for (let left = plan.turns; left > 0; left--) await turn();
      running.delete(index);
    },
  }));
  await shareCores(jobs, cores);
  expect(running.size).toBe(0);
  return starts;
}

testWithSeeds('every job runs once, and shares the host only if there are cores for all', 1, async (seed) => {
  const plan = fc.record({ cores: fc.integer({ min: 1, max: 3 }), turns: fc.nat(5) });
  const property = fc.asyncProperty(fc.array(plan), fc.integer({ min: 1, max: 6 }), async (plans, cores) => {
    const starts = await startsOf(plans, cores);
    expect(starts.map((running) => running.at(-1)).sort((a, b) => a - b)).toEqual([...plans.keys()]);
    const busyCores = (running) => running.reduce((sum, index) => sum + plans[index].cores, 0);
    expect(starts.filter((running) => running.length > 1 && busyCores(running) > cores)).toEqual([]);
  });
  await fc.assert(property, { seed });
});

test('a core that the next job cannot use goes to a later one', async () => {
  const plans = [1, 2, 1, 1].map((cores, index) => ({ cores, turns: index === 0 ? 9 : 1 }));
  expect(await startsOf(plans, 2)).toEqual([[0], [0, 2], [0, 3], [1]]);
});
