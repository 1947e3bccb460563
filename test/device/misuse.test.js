// Drivers: stand-in
const { driver } = require('../support/drivers');
const { misuse } = require('../support/misuse');

test('random sequences of right and wrong calls never crash, hang, leave an orphan or misplace a byte', async () => {
  const runs = (driver.standIn ? 40 : 10) * (process.env.RDMA_VERBS_WHOLE ? 4 : 1);
  // Sequences in which everything is refused would prove little.
  expect(await misuse({ seed: 20261225, runs })).toBeGreaterThan(runs);
}, 600_000);
