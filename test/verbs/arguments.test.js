// Runs in: simulated, rxe (--all), siw (--all)
// A call that fails, or that runs the caller's code halfway, must leave no damage.
const { RemoteMemory } = require('rdma-verbs');
const { collect, failure, landed, useDevice } = require('../helpers/device');
const { DEVICE, has, testLogic } = require('../helpers/drivers');
const { startScript } = require('../helpers/processes');

const lab = useDevice();

/** An object whose one property runs `action` as it is read. */
const withGetter = (name, action) => Object.defineProperty({}, name, { enumerable: true, get: action });

test('remote memory behind a proxy is written to, and never the one before it', async () => {
  const [a] = await lab.pair();
  const [first, second, source] = [lab.target(8), lab.target(8), lab.random(24)];
  const wrapped = new Proxy(second.remote(), {});
  await a.write(source.slice(0, 8), first.remote());
  for (const start of [8, 16]) await a.write(source.slice(start, start + 8), wrapped);
  await landed(a);
  expect([first.buffer, second.buffer]).toEqual([source.buffer.subarray(0, 8), source.buffer.subarray(16)]);
});

test('an option that issues another operation as it is read disturbs neither', async () => {
  const [a] = await lab.pair();
  const [outer, inner, source] = [lab.target(100), lab.target(8), lab.random(108)];
  let issued;
  const options = withGetter('fence', () => void (issued ??= a.write([source.slice(100)], inner.remote())));
  await Promise.all([a.write(source.slice(0, 100), outer.remote(), options), issued]);
  await landed(a);
  expect(Buffer.concat([outer.buffer, inner.buffer])).toEqual(source.buffer);
});

test('an option that stages and posts as it is read disturbs no batch', async () => {
  const completionQueue = lab.device.createCompletionQueue({ mode: 'manual' });
  const [{ batch }] = await lab.pair({ completionQueue }, {});
  const [sink, source] = [lab.target(108), lab.random(108, { remoteRead: true })];
  let reads = 0;
  const options = withGetter('extraSegments', () => {
    if (reads++ === 0) return [];
    batch.read(reads, sink, 100, 8, source.remote(100));
    batch.post();
  });
  batch.read(9, sink, 0, 100, source.remote(), 0, options);
  batch.post();
  expect((await collect(completionQueue, 2)).map(({ id, byteLength }) => [id, byteLength])).toEqual([
    [2, 8],
    [9, 100],
  ]);
  expect(sink.buffer).toEqual(source.buffer);
});

test('an option that closes the region as it is read gets the operation refused, and the queue pair lives', async () => {
  const [a] = await lab.pair();
  const [source, target] = [lab.random(8), lab.target(8)];
  const error = await failure(
    a.write(
      source,
      target.remote(),
      withGetter('inline', () => source.close()),
    ),
  );
  expect(error.code).toBe('ERR_RDMA_CLOSED');
  await landed(a);
  expect(target.buffer).toEqual(Buffer.alloc(8));
});

test("a buffer's own properties do not decide what is registered", async () => {
  const resizable = Object.defineProperty(new ArrayBuffer(64, { maxByteLength: 65536 }), 'resizable', { value: false });
  const disguised = Object.defineProperty(new Uint8Array(resizable), 'buffer', { value: new ArrayBuffer(64) });
  const growable = Object.defineProperty(new SharedArrayBuffer(8, { maxByteLength: 64 }), 'growable', { value: false });
  for (const memory of [resizable, disguised, growable])
    expect(() => lab.domain.register(memory)).toThrow(/fixed size/);

  const bytes = Uint8Array.from({ length: 64 }, (_, index) => index);
  const part = Object.defineProperties(bytes.subarray(8, 12), { byteOffset: { value: 0 }, byteLength: { value: 64 } });
  expect([...lab.domain.register(part).buffer]).toEqual([8, 9, 10, 11]);
});

test('a registration that is refused leaves its buffer transferable', () => {
  const buffer = new ArrayBuffer(8);
  expect(() => lab.domain.register(buffer, { remoteRed: true })).toThrow(TypeError);
  structuredClone(buffer, { transfer: [buffer] });
  expect(buffer.byteLength).toBe(0);
});

test('an option is read once, so it cannot be checked as one value and used as another', () => {
  let reads = 0;
  const queue = lab.device.createCompletionQueue({ depth: 256 });
  const options = withGetter('completionQueue', () => (reads++ === 0 ? queue : {}));
  expect(lab.domain.createQueuePair(options).completionQueue).toBe(queue);
  expect(reads).toBe(1);
});

test('a receive that is refused does not decide the mode of a shared queue', async () => {
  const shared = lab.domain.createSharedReceiveQueue({ depth: 2 });
  expect((await failure(shared.receive('a region'))).name).toBe('TypeError');
  expect(shared.batch.available).toBe(2);
});

test('remote memory that a subclass dresses up still goes where it was made to', async () => {
  class Dressed extends RemoteMemory {
    get low() {
      throw new Error('read');
    }
  }
  const [a] = await lab.pair();
  const [source, target] = [lab.random(8), lab.target(8)];
  await a.write(source, new Dressed(target.remote()));
  await landed(a);
  expect(target.buffer).toEqual(source.buffer);
});

test('a port or a depth that the device does not have is named', () => {
  const { ports, limits } = lab.device;
  expect(() => lab.domain.createQueuePair().modify({ port: ports.length + 1 })).toThrow(/Expected port/);
  const deepest = { sendDepth: limits.maxQueueDepth, receiveDepth: limits.maxQueueDepth };
  if (2 * limits.maxQueueDepth <= limits.maxCompletionQueueDepth) return;
  expect(() => lab.domain.createQueuePair(deepest)).toThrow(/sendDepth and receiveDepth/);
});

if (has('unreliableDatagram')) {
  test('addresses that inherit their fields are told apart', async () => {
    const [sender, ...receivers] = [0, 1, 2].map(() => lab.domain.createQueuePair({ type: 'ud' }));
    const source = lab.random(2);
    for (const [index, receiver] of receivers.entries()) {
      const inbox = lab.target(1);
      const receiving = receiver.receive(inbox, { signal: AbortSignal.timeout(5000) });
      await Promise.all([
        receiving,
        sender.send(source.slice(index, index + 1), { to: Object.create(receiver.endpoint) }),
      ]);
      expect(inbox.buffer[0]).toBe(source.buffer[index]);
    }
  });
}

/** For each property that the addon sets or may look for, a prototype's accessor closes everything. */
function pollute(require, { DEVICE }) {
  const { openDevice } = require('rdma-verbs');
  const names = 'address key ticket buffer number sendSlot poll slot limits gid state binding 0 syscall mtu'.split(' ');
  const calls = [
    ({ domain }) => domain.allocate(4096, { remoteRead: true }).remote(),
    ({ domain }) => domain.register(new Uint8Array(8)),
    ({ domain }) => domain.createQueuePair().query(),
    ({ domain }) => domain.createSharedReceiveQueue(),
    ({ domain }) => domain.createMemoryWindow().remote(),
    ({ device }) => device.createCompletionQueue(),
    ({ device }) => device.ports,
    ({ domain }) => domain.close(),
  ];
  // It keeps the device's context open, which makes the others cheap.
  const kept = openDevice(DEVICE);
  let made = 0;
  for (const name of names) {
    for (const call of calls) {
      const device = openDevice(DEVICE);
      const domain = device.createProtectionDomain();
      const spring = () => void (delete Object.prototype[name], device.close());
      Object.defineProperty(Object.prototype, name, { configurable: true, get: spring, set: spring });
      try {
        call({ device, domain });
      } catch {
        // Any error will do, as long as the process lives.
      }
      delete Object.prototype[name];
      device.close();
      made++;
    }
  }
  kept.close();
  console.log(made);
}

test('a setter on a prototype that closes the domain crashes no call', async () => {
  expect(await startScript(pollute, { DEVICE }).done).toMatchObject({ status: 0, stdout: '120\n' });
});

testLogic('the words that are shared with the addon cannot be taken from it', async () => {
  const completionQueue = lab.device.createCompletionQueue({ mode: 'manual' });
  const [{ batch }] = await lab.pair({ completionQueue }, {});
  const rings = [completionQueue.poll(), ...Object.values(batch)].flatMap(Object.values).filter(ArrayBuffer.isView);
  expect(rings.length).toBeGreaterThan(2);
  for (const { buffer } of rings) expect(() => structuredClone(buffer, { transfer: [buffer] })).toThrow();
});
