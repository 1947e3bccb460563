// Runs in: simulated
// A card acknowledges a write when it has received it. Only a read behind it shows that it is in memory.
const { setTimeout: delay } = require('node:timers/promises');
const { standIn } = require('../stand-in/control');
const { ADDRESS, driver } = require('../helpers/drivers');
const { lanesOf, useRpc } = require('./peers');

const SLICES = 8;
const lab = useRpc({ host: ADDRESS, sliceBytes: 4096 });
afterEach(() => standIn.restore());

async function lent() {
  const { client, served } = await lab.pair();
  const [pool, mine] = [await lab.zeros(SLICES * 4096), await lab.random(SLICES * 4096)];
  const { token } = await served.lend(pool, { write: true });
  await client.write(mine, token);
  return { write: () => client.write(mine, token), queuePair: lanesOf(client)[0].connection.queuePair };
}

test('on one rail too, one read follows the writes of a transfer', async () => {
  const { write, queuePair } = await lent();
  const posted = [];
  for (const name of ['write', 'read']) {
    const post = queuePair[name].bind(queuePair);
    queuePair[name] = (...values) => (posted.push(name), post(...values));
  }
  await write();
  const slice = driver.iwarp ? ['write', 'read'] : ['write'];
  expect(posted).toEqual([...Array(SLICES).fill(slice).flat(), ...(driver.iwarp ? [] : ['read'])]);
});

test('a write resolves only once that read has', async () => {
  const { write, queuePair } = await lent();
  const read = queuePair.read.bind(queuePair);
  const events = [];
  queuePair.read = (...values) => read(...values).then(() => delay(20).then(() => events.push('read')));
  await write();
  events.push('resolved');
  expect(events.slice(-2)).toEqual(['read', 'resolved']);
});
