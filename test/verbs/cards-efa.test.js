// Runs in: stand-in
// EFA has datagrams and nothing else, keeps no order, and has no link layer.
const { onCard } = require('../stand-in/scenario');

const UNSUPPORTED = { code: 'ERR_RDMA_UNSUPPORTED' };

async function exchange({ domain, source, target }) {
  const [a, b] = [0, 1].map(() => domain.createQueuePair({ type: 'ud' }));
  const seen = [];
  for (const size of [0, 32, 33, 256]) {
    target.buffer.fill(0);
    const sending = a.send(source.slice(0, size), { to: b.endpoint, immediate: size });
    const [{ byteLength, immediate }] = await Promise.all([b.receive(target), sending]);
    seen.push([byteLength, immediate, target.buffer.compare(source.buffer, 0, size, 0, size)]);
  }
  return seen;
}

const EXCHANGED = [0, 32, 33, 256].map((size) => [size, size, 0]);

test('datagrams arrive', async () => {
  expect(await onCard('efa', exchange)).toEqual(EXCHANGED);
});

test('a queue pair can be queried', async () => {
  const query = async ({ domain }) => domain.createQueuePair({ type: 'ud', queueKey: 77 }).query();
  expect(await onCard('efa', query)).toMatchObject({ state: 'readyToSend', queueKey: 77 });
});

test('every request is signaled', async () => {
  const ids = await onCard('efa', async ({ device, domain, source }) => {
    const completionQueue = device.createCompletionQueue({ mode: 'manual' });
    const { batch, endpoint } = domain.createQueuePair({ type: 'ud', completionQueue });
    const to = domain.createAddressHandle(endpoint);
    for (const id of [0, 1, 2]) batch.send(id, source, 0, 8, { to, signaled: id === 2 });
    batch.post();
    await require('node:timers/promises').setTimeout(50);
    const done = completionQueue.poll();
    return Array.from({ length: done.count }, (_, index) => `${done.id(index)} ${done.status(index)}`);
  });
  expect(ids.sort()).toEqual(['0 success', '1 success', '2 success']);
});

test('a send that is overtaken settles only once its own bytes have left', async () => {
  const firstBytes = await onCard('efa', async ({ domain, source }) => {
    const [a, b] = [0, 1].map(() => domain.createQueuePair({ type: 'ud' }));
    const to = domain.createAddressHandle(b.endpoint);
    const inboxes = [0, 1].map(() => domain.allocate(100));
    const receiving = inboxes.map((inbox) => b.receive(inbox));
    const parts = [source.slice(1, 101), source.slice(101, 201)];
    await Promise.all([...receiving, ...parts.map((part) => a.send(part, { to }).then(() => part.buffer.fill(0)))]);
    return inboxes.map(({ buffer }) => buffer[0]);
  });
  expect(firstBytes).toEqual([101, 1]);
});

test('whatever needs a connection says so at once', async () => {
  const settled = await onCard('efa', async ({ domain, outcomes }) => {
    const { connect, listen } = require('rdma-verbs');
    const queuePair = async () => domain.createQueuePair();
    return outcomes([queuePair(), connect({ host: 'localhost', port: 7000 }), listen({ host: 'localhost' })]);
  });
  const noWay = { code: expect.stringMatching(/^(ERR_RDMA_(UNSUPPORTED|NO_ROUTE)|EADDRNOTAVAIL)$/) };
  expect(settled).toMatchObject([UNSUPPORTED, noWay, noWay]);
});

test('without completion events, datagrams arrive or the error names those', async () => {
  const orWhyNot = `(lab) => (${exchange})(lab).catch(({ code, message }) => ({ code, message }))`;
  expect([EXCHANGED, { ...UNSUPPORTED, message: expect.stringMatching(/completion (events|channel)/) }]).toContainEqual(
    await onCard('efa-no-events', orWhyNot),
  );
});
