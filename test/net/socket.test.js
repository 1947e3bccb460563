// Runs in: unit
const { once } = require('node:events');
const { setImmediate: nextTurn } = require('node:timers/promises');
const { Socket } = require('rdma-verbs/net');

// A driver shows this order only now and then, so the link is played here.
test("finish comes before end although the peer's end overtakes its acknowledgement", async () => {
  const link = {
    available: 0,
    attach: (_, onChange) => Object.assign(link, { onChange }),
    setReferenced() {},
    notifySoon() {},
    setKeepAlive() {},
    end() {},
    close() {},
    stats() {},
  };
  const socket = new Socket().adopt({ link }).resume();
  const events = [];
  for (const name of ['finish', 'end']) socket.on(name, () => events.push(name));
  socket.end();
  for (const news of [{ peerEnded: true }, { isFlushed: true }]) {
    await nextTurn();
    Object.assign(link, news).onChange();
  }
  await once(socket, 'close');
  expect(events).toEqual(['finish', 'end']);
});
