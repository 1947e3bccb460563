// Runs in: stand-in
const { onStandIn } = require('../stand-in/scenario');

const LOST = { code: 'ERR_RDMA_DEVICE_LOST' };

test('a fatal device event rejects all that waits and closes everything, and the device opens again', async () => {
  const result = await onStandIn(async ({ device, pair, source, target, outcomes, raise }) => {
    const [a] = pair({ sendDepth: 1 });
    const manual = device.createCompletionQueue({ mode: 'manual' });
    const pending = outcomes([a.receive(target), a.send(source), a.send(source), manual.ready()]);
    const failure = await raise('deviceFatal', device, 'failure');
    const closed = [device, a, manual, target].map((item) => item.closed);
    const reopened = require('rdma-verbs').openDevice().createProtectionDomain().createQueuePair().state;
    return { failure, settled: await pending, closed, reopened };
  });
  expect(result).toMatchObject({
    failure: LOST,
    settled: Array(4).fill(LOST),
    closed: Array(4).fill(true),
    reopened: 'init',
  });
});

test('a completion queue error closes that queue and its queue pairs, and no others', async () => {
  const result = await onStandIn(async ({ device, pair, source, target, outcomes, raise }) => {
    const [spared] = pair();
    const completionQueue = device.createCompletionQueue();
    const [a] = pair({ completionQueue });
    const pending = outcomes([a.receive(target), a.send(source)]);
    const failure = await raise('completionQueueError', completionQueue, 'failure', a);
    const others = await outcomes([spared.write(source, target.remote())]);
    return { failure, settled: await pending, closed: [completionQueue.closed, a.closed, device.closed], others };
  });
  expect(result).toMatchObject({ failure: LOST, settled: [LOST, LOST], closed: [true, true, false], others: ['ok'] });
});

test("a queue pair's fatal event fails it, unless it has been reset and connected again since", async () => {
  const result = await onStandIn(async ({ standIn, device, pair, source, target, outcomes, raise }) => {
    const [a, b] = pair();
    standIn.raise('queuePairFatal', b);
    b.modify({ state: 'reset' });
    b.connect(a.endpoint);
    // Events come in order, so the first has been handled by the time that this one is.
    await raise('portActive', device, 'portActive');
    const afterReset = await outcomes([b.write(source, target.remote())]);
    return { afterReset, failure: await raise('queuePairFatal', b, 'failure', b) };
  });
  expect(result).toMatchObject({
    afterReset: ['ok'],
    failure: { message: expect.stringMatching('device stopped it') },
  });
});

test('a port that goes down is announced and refuses connections until it is back', async () => {
  const result = await onStandIn(async ({ device, pair, outcomes, raise }) => {
    const attempt = async () => pair();
    const down = await raise('portDown', device, 'portDown');
    const [whileDown] = await outcomes([attempt()]);
    const active = await raise('portActive', device, 'portActive');
    const [afterwards] = await outcomes([attempt()]);
    return { down, whileDown, active, afterwards };
  });
  expect(result).toMatchObject({ down: 1, whileDown: { code: 'ERR_RDMA_PORT_DOWN' }, active: 1, afterwards: 'ok' });
});
