// Runs in: simulated
// Connections under callers who throw, re-enter, fake the clocks, and close things halfway.
const { connect, joinMulticast, listen, listenDatagram, lookupDatagram, probe } = require('rdma-verbs');
const { standIn } = require('../stand-in/control');
const { connections, eventually, failure, nextRequest, useDevice } = require('../helpers/device');
const { ADDRESS: host } = require('../helpers/drivers');
const { collectGarbage } = require('../helpers/gc');
const { onStandIn } = require('../stand-in/scenario');

const lab = useDevice();
const opened = [];
const keep = async (opening) => (opened.push(await opening), opened.at(-1));
afterEach(() => {
  jest.useRealTimers();
  standIn.restore();
  for (const closable of opened.splice(0)) closable.close();
});

async function listening(options) {
  const listener = await keep(listen({ host, ...options }));
  return { listener, to: { host, port: listener.address().port } };
}

/** Options that throw when one is read again. */
function once(options) {
  const read = new Set();
  return new Proxy(options, {
    get(target, name) {
      if (read.has(name)) throw new Error(`${String(name)} was read twice`);
      read.add(name);
      return target[name];
    },
  });
}

test('each option is read once', async () => {
  const listener = await keep(listen(once({ host, backlog: 3, typeOfService: 8 })));
  const options = { prepare() {}, privateData: Buffer.of(1), readDepth: 2, ackTimeout: 100, timeout: 5000 };
  const accepting = nextRequest(listener).then((request) => request.accept(once(options)));
  const connecting = connect(once({ ...options, host, port: listener.address().port, localAddress: host }));
  const ends = await Promise.all([connecting, accepting].map(keep));
  expect(ends.map(({ peerPrivateData }) => peerPrivateData[0])).toEqual([1, 1]);

  const queuePair = lab.domain.createQueuePair({ type: 'ud' });
  const service = await keep(listenDatagram(once({ host })));
  nextRequest(service).then((request) => request.accept(once({ queuePair })));
  const { address } = await lookupDatagram(once({ host, port: service.address().port }));
  expect(address.queuePairNumber).toBe(queuePair.number);
  await keep(joinMulticast(once({ group: '239.255.7.8', queuePair, sendOnly: true })));
});

test('a getter that rejects the request in mid-accept leaves nothing behind', async () => {
  const { listener, to } = await listening();
  const before = standIn.counts().queuePairs;
  const refused = failure(connect(to));
  const request = await nextRequest(listener);
  const options = {
    get sendDepth() {
      return request.reject();
    },
  };
  await expect(request.accept(options)).rejects.toThrow('rejected already');
  expect((await refused).code).toBe('ERR_RDMA_REJECTED');
  expect(standIn.counts().queuePairs).toBe(before);
});

test("setters on Object.prototype do not run while the addon describes an identifier's state", async () => {
  const fired = await onStandIn(async ({ connected }) => {
    const fired = [];
    for (const name of ['local', 'remote', 'sourceLid', 'packetLifetime', 'request', 'mask', 'attributes']) {
      Object.defineProperty(Object.prototype, name, {
        set(value) {
          // An assignment by the addon has no frame of its own, so it seems to come from the function that wraps it.
          if (/binding.load/.test(new Error().stack.split('\n')[2])) fired.push(name);
          Object.defineProperty(this, name, { value, writable: true, enumerable: true, configurable: true });
        },
      });
    }
    await connected();
    return fired;
  });
  expect(fired).toEqual([]);
});

test('an open connection holds neither the signal nor the options that made it', async () => {
  const held = [];
  const watched = () => {
    const options = { signal: AbortSignal.timeout(600_000), privateData: Buffer.alloc(8), prepare: () => {} };
    held.push(...Object.values(options).map((value) => new WeakRef(value)));
    return options;
  };
  opened.push(...(await connections(watched(), watched())));
  await collectGarbage(4);
  expect(held.map((reference) => reference.deref())).toEqual(Array(6).fill(undefined));
});

test('timeouts work under fake timers', async () => {
  jest.useFakeTimers();
  const { to } = await listening({ requestTimeout: 200 });
  expect((await failure(connect({ ...to, timeout: 20 }))).code).toBe('ETIMEDOUT');
  expect((await failure(connect(to))).code).toBe('ERR_RDMA_REJECTED');

  const [client, server] = await connections();
  standIn.lose('disconnect');
  await client.disconnect({ timeout: 20 });
  expect([client.closed, client.protectionDomain.closed]).toEqual([true, true]);
  server.close();

  standIn.hold();
  expect((await probe(lab.device, { verify: true, timeout: 40 })).write.status).toBe('unknown');
  expect(jest.getTimerCount()).toBe(0);
});

test('closing the domain settles a connect and an accept whose prepare still waits', async () => {
  const { listener, to } = await listening();
  const stuck = () => {
    const protectionDomain = lab.device.createProtectionDomain();
    const prepare = () => new Promise(() => setImmediate(() => protectionDomain.close()));
    return { protectionDomain, prepare, timeout: 0 };
  };
  expect((await failure(connect({ ...to, ...stuck() }))).code).toBe('ERR_RDMA_CLOSED');
  const refused = failure(connect(to));
  expect((await failure((await nextRequest(listener)).accept(stuck()))).code).toBe('ERR_RDMA_CLOSED');
  expect((await refused).code).toBe('ERR_RDMA_REJECTED');
});

test.each([
  ['rdma_resolve_addr', 'ENODEV', 'ERR_RDMA_NO_ROUTE'],
  ['rdma_connect', 'ENETUNREACH', 'ERR_RDMA_NO_ROUTE'],
  ['rdma_establish', 'EINVAL', 'ECONNRESET'],
])('when %s fails with %s, the error is %s and names the peer', async (call, errno, code) => {
  const { listener, to } = await listening();
  nextRequest(listener).then((request) => request && keep(request.accept()).catch(() => {}));
  const before = standIn.counts().identifiers;
  standIn.failCall(call, errno);
  expect(await failure(connect(to))).toMatchObject({ code, message: expect.stringContaining(`${host}:${to.port}`) });
  await eventually(() => expect(standIn.counts().identifiers).toBe(before));
});

test('a group that cannot be joined is named, and leaves no address handle', async () => {
  const queuePair = lab.domain.createQueuePair({ type: 'ud' });
  const before = standIn.counts().addressHandles;
  standIn.failCall('ibv_attach_mcast', 'ENOMEM');
  expect(await failure(joinMulticast({ group: '239.255.7.8', queuePair }))).toMatchObject({
    code: 'ENOMEM',
    message: expect.stringMatching(/group 239\.255\.7\.8.*Leave one/),
  });
  expect(standIn.counts().addressHandles).toBe(before);
});

test('a queue pair that prepare has failed is named, and one that it has reset connects', async () => {
  const closeTooSoon = async ({ protectionDomain, queuePair }) => {
    const inbox = protectionDomain.allocate(8);
    queuePair.receive(inbox).catch(() => {});
    await null;
    inbox.close();
  };
  const { to } = await listening();
  expect(await failure(connect({ ...to, prepare: closeTooSoon }))).toMatchObject({
    code: 'ERR_RDMA_INVALID_STATE',
    message: expect.stringMatching(/failed before it was connected.*region/),
  });
  const prepare = ({ queuePair }) => queuePair.modify({ state: 'reset' });
  const ends = await connections({ prepare }, { prepare });
  opened.push(...ends);
  expect(ends.map(({ queuePair }) => queuePair.query().state)).toEqual(['readyToSend', 'readyToSend']);
});
