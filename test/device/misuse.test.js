const { misuse } = require('../support/misuse');

test('random sequences of right and wrong calls never crash, hang or leave an orphan', async () => {
  const runs = 25;
  // Sequences in which everything is refused would prove little.
  expect(await misuse({ seed: 20261225, runs })).toBeGreaterThan(runs);
}, 600_000);
