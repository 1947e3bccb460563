const { onStandIn } = require('./scenario');

/** Values of ibv_event_type. */
const EVENTS = { completionQueueError: 0, queuePairFatal: 1, deviceFatal: 8, portActive: 9, portDown: 10 };
const LOST = { code: 'ERR_RDMA_DEVICE_LOST' };

test('a fatal device event rejects all that waits and closes everything, and the device opens again', async () => {
  const result = await onStandIn(async ({ device, pair, source, target, outcomes, raise }, { deviceFatal }) => {
    const [a] = pair({ sendDepth: 1 });
    const manual = device.createCompletionQueue({ mode: 'manual' });
    const pending = outcomes([a.receive(target), a.send(source), a.send(source), manual.ready()]);
    const failure = await raise(deviceFatal, device, 'failure');
    const closed = [device, a, manual, target].map((item) => item.closed);
    const reopened = require('rdma-verbs').openDevice().createProtectionDomain().createQueuePair().state;
    return { failure, settled: await pending, closed, reopened };
  }, EVENTS);
  expect(result).toMatchObject({
    failure: LOST,
    settled: Array(4).fill(LOST),
    closed: Array(4).fill(true),
    reopened: 'init',
  });
});

test('a completion queue error closes that queue and its queue pairs, and no others', async () => {
  const result = await onStandIn(async ({ device, pair, source, target, outcomes, raise }, events) => {
    const [spared] = pair();
    const completionQueue = device.createCompletionQueue();
    const [a] = pair({ completionQueue });
    const pending = outcomes([a.receive(target), a.send(source)]);
    const failure = await raise(events.completionQueueError, completionQueue, 'failure');
    const others = await outcomes([spared.write(source, target.remote())]);
    return { failure, settled: await pending, closed: [completionQueue.closed, a.closed, device.closed], others };
  }, EVENTS);
  expect(result).toMatchObject({ failure: LOST, settled: [LOST, LOST], closed: [true, true, false], others: ['ok'] });
});

test("a queue pair's fatal event fails it, unless it has been reset and connected again since", async () => {
  const result = await onStandIn(async ({ device, pair, source, target, outcomes, raise }, events) => {
    const [a, b] = pair();
    process.env.STAND_IN_EVENT = events.queuePairFatal;
    void device.ports;
    b.modify({ state: 'reset' });
    b.connect(a.endpoint);
    // Events come in order, so the first has been handled by the time that this one is.
    await raise(events.portActive, device, 'portActive');
    const afterReset = await outcomes([b.write(source, target.remote())]);
    return { afterReset, failure: await raise(events.queuePairFatal, b, 'failure') };
  }, EVENTS);
  expect(result).toMatchObject({
    afterReset: ['ok'],
    failure: { message: expect.stringMatching('device stopped it') },
  });
});

test('a port that goes down is announced and refuses connections until it is back', async () => {
  const result = await onStandIn(async ({ device, pair, outcomes, raise }, { portDown, portActive }) => {
    const attempt = async () => pair();
    const down = await raise(portDown, device, 'portDown');
    const [whileDown] = await outcomes([attempt()]);
    const active = await raise(portActive, device, 'portActive');
    const [afterwards] = await outcomes([attempt()]);
    return { down, whileDown, active, afterwards };
  }, EVENTS);
  expect(result).toMatchObject({ down: 1, whileDown: { code: 'ERR_RDMA_PORT_DOWN' }, active: 1, afterwards: 'ok' });
});
