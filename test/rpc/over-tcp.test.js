// Runs in: unit
const { setTimeout: delay } = require('node:timers/promises');
const { lanesOf, until, useRpc } = require('./peers');
const describeBehaviour = require('./behaviour');

const place = { host: '127.0.0.1', transport: 'tcp' };

describe('over TCP', () => describeBehaviour(place, { secondProcess: true }));

const lab = useRpc(place);

test('a write that the network has held back does not land after its retry', async () => {
  const { client, served } = await lab.pairWithLanes({}, { lanes: 2 });
  const [pool, mine] = [await lab.zeros(100), await lab.zeros(100)];
  const { token } = await served.lend(pool, { write: true });
  await client.call('echo');
  const sockets = lanesOf(served).map(({ connection }) => connection.pipe.link.socket.pause());
  mine.buffer.fill(1);
  const writing = client.write(mine, token);
  await until(() => sockets.some(({ readableLength }) => readableLength > 100));
  const held = sockets.find(({ readableLength }) => readableLength > 0);
  // The target hears of the loss only through the protocol.
  const { link } = lanesOf(client).find(({ slices }) => slices > 0).connection.pipe;
  link.socket.resetAndDestroy = () => lab.keep({ close: () => link.socket.destroy() });
  link.abort();
  sockets.find((socket) => socket !== held).resume();
  await writing;
  mine.buffer.fill(2);
  await client.write(mine, token);
  held.resume();
  await delay(20);
  expect([...new Set(pool.buffer)]).toEqual([2]);
});
