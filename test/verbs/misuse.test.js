// Runs in: simulated, rxe (--all), siw (--all)
const { eventually } = require('../helpers/device');
const { DEVICE, driver } = require('../helpers/drivers');
const { misuse } = require('./misuse');
const { holdings } = require('../helpers/processes');
const { testWithSeeds } = require('../helpers/seeds');

testWithSeeds(
  'random sequences of right and wrong calls never crash, hang, leave an orphan or misplace a byte',
  20261225,
  async (seed) => {
    // Sequences in which everything is refused would prove little.
    const moved = (driver.standIn ? 40 : 10) * (process.env.RDMA_VERBS_WHOLE ? 4 : 1);
    // iWARP lacks most operations, so it takes more sequences to see as many move their bytes.
    const runs = driver.iwarp ? 2 * moved : moved;
    const before = holdings(DEVICE).cm_id;
    expect(await misuse({ seed, runs })).toBeGreaterThan(moved);
    // The limit is far below a listener's requestTimeout, which would hide a request that was left unanswered.
    await eventually(() => expect(holdings(DEVICE).cm_id).toBeLessThanOrEqual(before), 10_000);
  },
  600_000,
);
