// Runs in: simulated, rxe, siw (--all)
const { setTimeout: delay } = require('node:timers/promises');
const { openDevice } = require('rdma-verbs');
const { addon } = require('../../dist/binding/addon');
const { systemError } = require('../../dist/support');
const { connections, eventually, failure, landed, pairIn, useDevice } = require('../helpers/device');
const { DEVICE, driver, has, testLogic } = require('../helpers/drivers');
const { collectGarbage } = require('../helpers/gc');
const { holdings } = require('../helpers/processes');

const lab = useDevice();
const LARGE = 2 ** 19;

const KINDS = ['sink', 'source', 'initiator', 'responder', 'completionQueue', 'domain', 'device'];
const MOMENTS = {
  'before the post': (close) => close(),
  'in flight': (close) => new Promise(setImmediate).then(close),
  'from a completion': (close, work) => work[0].then(close),
};

test.each(KINDS.flatMap((kind) => Object.keys(MOMENTS).map((moment) => [kind, moment])))(
  'closing the %s %s, twice, settles everything and stops the device',
  async (kind, moment) => {
    const [initiator, responder] = await lab.pair({ sendDepth: 4 }, {}, { ackTimeout: 60 });
    const [source, sink] = [lab.domain.allocate(LARGE, { remoteRead: true }), lab.domain.allocate(LARGE)];
    source.buffer.fill(1);
    const remote = source.remote();
    const objects = { ...lab, source, sink, initiator, responder, completionQueue: initiator.completionQueue };
    const work = [initiator.read(sink.slice(0, 1), remote)];
    // Without end, so that there is work in flight however quick the device is.
    const readForEver = async () => {
      for (;;) await initiator.read(sink, remote);
    };
    work.push(...Array.from({ length: 8 }, readForEver));
    const settling = Promise.allSettled(work);
    await MOMENTS[moment](() => [objects[kind].close(), objects[kind].close()], work);

    const codes = (await settling).map(({ reason }) => reason?.code);
    expect(['ERR_RDMA_CLOSED', 'ERR_RDMA_COMPLETION', 'ECONNRESET']).toEqual(
      expect.arrayContaining([...new Set(codes.filter(Boolean))]),
    );
    expect(codes.slice(1)).not.toContain(undefined);
    sink.buffer.fill(0);
    await delay(30);
    expect([objects[kind].closed, sink.buffer.includes(1)]).toEqual([true, false]);
  },
);

test('closing a device handle closes all that it made, and nothing of another handle', async () => {
  const other = openDevice(DEVICE);
  const domain = other.createProtectionDomain();
  const [a] = await pairIn(domain);
  const made = [other, domain, a, a.completionQueue, domain.allocate(8), domain.createSharedReceiveQueue()];
  const pinning = domain.allocateAsync(LARGE);
  other[Symbol.dispose]();
  expect(made.map(({ closed }) => closed)).toEqual(made.map(() => true));
  for (const use of [
    pinning,
    () => other.ports,
    () => domain.allocate(1),
    () => a.query(),
    () => a.receive(),
    () => a.endpoint,
  ]) {
    expect((await failure(use)).code).toBe('ERR_RDMA_CLOSED');
  }
  await landed((await lab.pair())[0]);
});

test('aborting removes work that is not posted, and fails the queue pair for work that is', async () => {
  const [a, b] = await lab.pair({ sendDepth: 1 });
  const [source, target] = [lab.random(3), lab.target(3)];
  const write = (at, options) => a.write(source.slice(at, at + 1), target.remote(at), options);
  const early = new AbortController();
  const outcomes = Promise.allSettled([
    write(0),
    write(1, { signal: early.signal }),
    write(2, { signal: new AbortController().signal }),
  ]);
  early.abort('my reason');
  expect(await outcomes).toMatchObject([
    { status: 'fulfilled' },
    { reason: { name: 'AbortError', cause: 'my reason' } },
    { status: 'fulfilled' },
  ]);
  await landed(a);
  expect([...target.buffer]).toEqual([source.buffer[0], 0, source.buffer[2]]);

  const [aborted, bystander] = [b.receive(target, { signal: AbortSignal.timeout(50) }), b.receive(target)];
  expect((await failure(aborted)).name).toBe('AbortError');
  expect([(await failure(bystander)).status, b.state]).toEqual(['flushed', 'error']);
});

test('a signal that fails one queue pair only removes what another has not posted', async () => {
  const [[a], [c]] = [await lab.pair(), await lab.pair()];
  const [source, target] = [lab.random(8), lab.target(8)];
  const controller = new AbortController();
  const { signal } = controller;
  const posted = failure(a.receive(target, { signal }));
  await new Promise(setImmediate);
  const waiting = failure(c.write(source, target.remote(), { signal }));
  controller.abort();
  expect(await Promise.all([posted, waiting])).toMatchObject([{ name: 'AbortError' }, { name: 'AbortError' }]);
  await c.read(lab.target(8), target.remote());
  expect([a.state, c.state, target.buffer]).toEqual(['error', 'readyToSend', Buffer.alloc(8)]);
});

test("an operation is aborted even if the user's own listener closes its queue pair first", async () => {
  const [a] = await lab.pair();
  const controller = new AbortController();
  controller.signal.addEventListener('abort', () => a.close());
  const receiving = a.receive(lab.target(8), { signal: controller.signal });
  controller.abort();
  expect((await failure(receiving)).name).toBe('AbortError');
});

test('an operation that waits for room is refused alone if its region is closed meanwhile', async () => {
  const [a] = await lab.pair({ sendDepth: 1 });
  const [source, doomed, target] = [lab.random(8), lab.random(8), lab.target(8)];
  const outcomes = Promise.allSettled([source, doomed, source].map((region) => a.write(region, target.remote())));
  doomed.close();
  expect((await outcomes).map(({ reason }) => reason?.code)).toEqual([undefined, 'ERR_RDMA_CLOSED', undefined]);
});

test('the garbage collector closes what nobody can use, and nothing that a peer or posted work can', async () => {
  const completionQueue = lab.device.createCompletionQueue({ depth: 1024, mode: 'manual' });
  const [a, peer] = await lab.pair({ completionQueue }, {});
  const inbox = Buffer.from(new SharedArrayBuffer(8));
  const granted = (() => {
    a.batch.receive(1, lab.domain.register(inbox));
    const region = lab.random(8, { remoteRead: true });
    return { remote: region.remote(), bytes: region.buffer };
  })();
  await collectGarbage();
  a.batch.post();
  await collectGarbage();
  const before = holdings(DEVICE);

  (() => {
    for (let count = 0; count < 3; count++) lab.domain.createQueuePair({ completionQueue });
    lab.domain.allocate(LARGE);
    const domain = openDevice(DEVICE).createProtectionDomain();
    domain.createQueuePair();
    domain.allocate(8);
  })();
  await eventually(async () => {
    await collectGarbage();
    // The counts are the whole process's, so what an earlier test left behind can go meanwhile.
    const grown = Object.entries(holdings(DEVICE)).filter(([kind, count]) => count > before[kind]);
    expect([completionQueue.available, grown]).toEqual([1024 - 128, []]);
  });

  const copy = lab.target(8);
  await peer.read(copy, granted.remote);
  await peer.send(copy);
  await completionQueue.ready();
  expect([completionQueue.poll().status(0), inbox]).toEqual(['success', granted.bytes]);
});

testLogic(
  'whichever native call of setting up fails, the error arrives and nothing is left behind',
  async () => {
    async function setUpEverything() {
      const device = openDevice(DEVICE);
      const controller = new AbortController();
      try {
        const protectionDomain = device.createProtectionDomain();
        const sharedReceiveQueue = protectionDomain.createSharedReceiveQueue();
        protectionDomain.allocate(8);
        if (has('unreliableDatagram')) protectionDomain.createQueuePair({ type: 'ud' });
        const { signal } = controller;
        const wait = { signal, timeout: driver.standIn ? 1000 : undefined };
        for (const end of await connections(wait, { ...wait, sharedReceiveQueue })) end.close();
      } finally {
        controller.abort();
        device.close();
      }
    }
    await setUpEverything();
    await eventually(() => expect(holdings(DEVICE).cm_id).toBe(0));
    const before = holdings(DEVICE);

    const functions = addon();
    const originals = { ...functions };
    const infallible = ['listen', 'close', 'abandon', 'keepAlive', 'listDevices', 'queryIdentifier', 'attachQueuePair'];
    let countdown;
    for (const name of Object.keys(functions).filter((each) => !infallible.includes(each))) {
      functions[name] = (...values) => {
        if (countdown-- === 0) throw systemError(name, 28);
        return originals[name](...values);
      };
    }
    const warning = jest.spyOn(process, 'emitWarning').mockImplementation(() => {});
    let step = 0;
    try {
      for (countdown = -1; countdown < 0; step++) {
        countdown = step;
        const error = await setUpEverything().catch((thrown) => thrown);
        if (error) expect(error.name).toBe('RdmaError');
      }
    } finally {
      Object.assign(functions, originals);
      warning.mockRestore();
    }
    expect(step).toBeGreaterThan(driver.iwarp ? 25 : 35);
    // Sooner than a request expires.
    await eventually(() => expect(holdings(DEVICE)).toEqual(before), 20_000);
  },
  400_000,
);
