// Drivers: stand-in
const { driver } = require('../support/drivers');
const { misuse } = require('../support/misuse');

test('random sequences of right and wrong calls never crash, hang, leave an orphan or misplace a byte', async () => {
  // Sequences in which everything is refused would prove little.
  const moved = (driver.standIn ? 40 : 10) * (process.env.RDMA_VERBS_WHOLE ? 4 : 1);
  // iWARP lacks most operations, so it takes more sequences to see as many move their bytes.
  const runs = driver.iwarp ? 2 * moved : moved;
  expect(await misuse({ seed: 20261225, runs })).toBeGreaterThan(moved);
}, 600_000);
