// Runs in: simulated, rxe, siw (--all)
const { once } = require('node:events');
const { connect, listen } = require('rdma-verbs');
const { connections, eventually, failure, nextRequest } = require('../helpers/device');
const { ADDRESS, DEVICE, testLogic } = require('../helpers/drivers');
const { holdings } = require('../helpers/processes');

let baseline;
beforeAll(async () => {
  const ends = await connections();
  await Promise.all([once(ends[1], 'close'), ends[0].disconnect()]);
  // Objects of earlier test files may still be waiting for the kernel or the garbage collector.
  await eventually(() => expect(holdings(DEVICE)).toMatchObject({ cm_id: 0 }));
  baseline = holdings(DEVICE);
});
const expectNothingLeft = () => eventually(() => expect(holdings(DEVICE)).toEqual(baseline));

testLogic('200 connections open at once, carry data and close', async () => {
  const listener = await listen({ host: ADDRESS, requestTimeout: 100_000 });
  const options = { sendDepth: 2, receiveDepth: 2, timeout: 100_000 };
  const echo = ({ protectionDomain, queuePair }) => {
    const region = protectionDomain.allocate(4);
    queuePair
      .receive(region)
      .then(() => queuePair.send(region))
      .catch(() => {});
  };
  const served = [];
  const serving = (async () => {
    for await (const request of listener)
      served.push(request.accept({ ...options, prepare: echo }).then((each) => once(each, 'close')));
  })();

  const ids = Array.from({ length: 200 }, (_, id) => id);
  const clients = [];
  // In waves, since Soft-iWARP waits only 10 s for an answer and an emulated guest can be slower than that.
  while (clients.length < ids.length) {
    const wave = Array.from({ length: 25 }, () =>
      connect({ host: ADDRESS, port: listener.address().port, ...options }),
    );
    clients.push(...(await Promise.all(wave)));
  }
  expect(holdings(DEVICE).qp).toBe(baseline.qp + 400);
  const answers = clients.map(async ({ protectionDomain, queuePair }, id) => {
    const region = protectionDomain.allocate(8);
    region.buffer.writeUInt32BE(id);
    await Promise.all([queuePair.receive(region.slice(4)), queuePair.send(region.slice(0, 4))]);
    return region.buffer.readUInt32BE(4);
  });
  expect(await Promise.all(answers)).toEqual(ids);
  await Promise.all(clients.map((client) => client.disconnect({ timeout: 100_000 })));
  listener.close();
  await Promise.all([serving, ...served]);
  await expectNothingLeft();
});

test('an abort at each stage of connecting and accepting leaves nothing behind', async () => {
  const listener = await listen({ host: ADDRESS });
  const to = { host: ADDRESS, port: listener.address().port };
  const turns = async (count) => {
    while (count-- > 0) await new Promise(setImmediate);
  };
  const expectAborted = async (attempt) => expect((await failure(attempt)).name).toBe('AbortError');
  const stuckInPrepare = (controller) => ({
    signal: controller.signal,
    prepare: () => new Promise(() => controller.abort()),
  });

  await expectAborted(connect({ ...to, signal: AbortSignal.abort() }));
  await expectAborted(connect({ ...to, ...stuckInPrepare(new AbortController()) }));

  const refused = failure(connect(to));
  await expectAborted((await nextRequest(listener)).accept(stuckInPrepare(new AbortController())));
  expect((await refused).code).toBe('ERR_RDMA_REJECTED');

  const confirming = new AbortController();
  const connecting = connect(to).then(
    (connection) => connection.close(),
    () => {},
  );
  const privateData = () => (queueMicrotask(() => confirming.abort()), Buffer.alloc(0));
  await expectAborted((await nextRequest(listener)).accept({ signal: confirming.signal, privateData }));
  await connecting;

  // From looking up the host, through the address and the route, to waiting for an answer that does not come.
  for (const wait of [
    ...[0, 1, 2, 3, 5, 8, 20].map((count) => () => turns(count)),
    () => nextRequest(listener).then((request) => setTimeout(() => request.reject(), 100)),
  ]) {
    const controller = new AbortController();
    const aborted = expectAborted(connect({ ...to, signal: controller.signal }));
    await wait();
    controller.abort();
    await aborted;
  }
  listener.close();
  await expectNothingLeft();
});
