// Runs in: simulated, rxe, siw
const { readFileSync, writeFileSync } = require('node:fs');
const { join } = require('node:path');
const { featureNames, joinMulticast, probe, requireFeatures } = require('rdma-verbs');
const { collect, eventually, failure, landed, useDevice } = require('../helpers/device');
const { DEVICE, driver, has, testLogic } = require('../helpers/drivers');
const { holdings, ROOT, startCli, startScript } = require('../helpers/processes');

const lab = useDevice();
const bindable = () => lab.domain.allocate(8, { windowBinding: true });

async function throughWindow(type, { a, b, source }, afterwards) {
  const [window, region] = [lab.domain.createMemoryWindow({ type }), bindable()];
  await b.bind(window, region, { remoteWrite: true });
  await a.write(source, window.remote());
  await afterwards?.(window);
  return region;
}

const word = ({ source }) => source.view(BigUint64Array)[0];
const datagram = async ({ source, target }, sender, to) =>
  Promise.all([sender.receive(target), sender.send(source, { to })]);

/** Uses each feature, apart from how the probe does, to get `source` into `target` or the region returned. */
const USES = {
  send: ({ a, b, source, target }) => Promise.all([b.receive(target), a.send(source)]),
  write: ({ a, source, target }) => a.write(source, target.remote()).then(() => landed(a)),
  read: ({ a, source, target }) => a.read(target, source.remote()),
  readScatter: ({ a, source, target }) => a.read([target.slice(0, 3), target.slice(3)], source.remote()),
  sendWithImmediate: ({ a, b, source, target }) => Promise.all([a.send(source, { immediate: 1 }), b.receive(target)]),
  writeWithImmediate: ({ a, b, source, target }) =>
    Promise.all([a.write(source, target.remote(), { immediate: 1 }), b.receive()]),
  async sendWithInvalidate(bench) {
    const revoke = (key) => Promise.all([bench.a.send([], { invalidate: key }), bench.b.receive()]);
    return has('memoryWindowType2') ? throughWindow(2, bench, (window) => revoke(window.remote().key)) : revoke(1);
  },
  localInvalidate: (bench) =>
    has('memoryWindowType2') ? throughWindow(2, bench, (window) => bench.b.invalidate(window)) : bench.b.invalidate(),
  fetchAdd: (bench) => bench.a.fetchAdd(bench.target.remote(), word(bench)),
  compareSwap: (bench) => bench.a.compareSwap(bench.target.remote(), 0n, word(bench)),
  atomicWrite: (bench) => bench.a.atomicWrite(bench.target.remote(), word(bench)),
  async flush({ a, source }) {
    const region = lab.domain.allocate(8, { remoteWrite: true, remoteFlush: has('flush') });
    await Promise.all([a.write(source, region.remote()), a.flush(region.remote())]);
    await a.flush(region.remote(0, 1), { wholeRegion: true });
    return region;
  },
  flushPersistent: ({ a, target }) => a.flush(target.remote(), { persistent: true }),
  memoryWindowType1: (bench) => throughWindow(1, bench),
  memoryWindowType2: (bench) => throughWindow(2, bench),
  async sharedReceiveQueue({ source, target }) {
    const sharedReceiveQueue = lab.domain.createSharedReceiveQueue();
    const [a] = await lab.pair({}, { sharedReceiveQueue });
    await Promise.all([sharedReceiveQueue.receive(target), a.send(source)]);
  },
  async unreliableConnection(bench) {
    const a = lab.domain.createQueuePair({ type: 'uc' });
    a.connect(a.endpoint);
    await USES.send({ ...bench, a, b: a });
  },
  unreliableDatagram(bench) {
    const queuePair = lab.domain.createQueuePair({ type: 'ud' });
    return datagram(bench, queuePair, queuePair.endpoint);
  },
  async multicast(bench) {
    // Without datagrams there is no queue pair to join with.
    const queuePair = lab.domain.createQueuePair({ type: 'ud' });
    return datagram(bench, queuePair, (await joinMulticast({ group: '239.255.7.8', queuePair })).addressHandle);
  },
  async onDemandPaging({ a, source }) {
    if (!has('onDemandPaging')) expect((await failure(() => source.prefetch())).feature).toBe('onDemandPaging');
    const region = lab.domain.allocate(8, { onDemandPaging: true });
    region.prefetch();
    return a.read(region, source.remote()).then(() => region);
  },
  dmabuf: () => lab.domain.registerDmabuf({ fd: 0, length: 4096 }),
};
const OUT_OF_REACH = ['maskedAtomics', 'readV2'];

/** The driver claims these, and only verifying shows that they do not work. */
const MISADVERTISED = driver.misadvertised ?? [];

test.each(Object.keys(USES).filter((name) => ![...driver.unknown, ...MISADVERTISED].includes(name)))(
  '%s works, or is refused and the queue pair lives on',
  async (name) => {
    const [a, b] = await lab.pair();
    const bench = { a, b, source: lab.random(8, { remoteRead: true }), target: lab.target(8) };
    let result;
    if (has(name)) {
      result = await USES[name](bench);
    } else {
      const feature = name === 'multicast' && !has('unreliableDatagram') ? 'unreliableDatagram' : name;
      expect(await failure(() => USES[name](bench))).toMatchObject({ code: 'ERR_RDMA_UNSUPPORTED', feature });
      await USES.read(bench);
    }
    expect((result?.buffer ?? bench.target.buffer).equals(bench.source.buffer)).toBe(true);
  },
);

test('without verifying, the probe claims nothing false but what the driver does', async () => {
  expect([...Object.keys(USES), ...OUT_OF_REACH]).toEqual(featureNames);
  const features = await probe(lab.device);
  const wrong = featureNames.filter((name) => features[name].status === (has(name) ? 'unsupported' : 'supported'));
  expect(wrong).toEqual(MISADVERTISED);
  for (const name of OUT_OF_REACH) expect(features[name].reason).toMatch('libibverbs has no way');
  if (!driver.iwarp) expect(features.sendWithImmediate.status).toBe('unknown');
});

test('a verifying probe is exact, leaks nothing and leaves a live pair alone', async () => {
  const [a, b] = await lab.pair();
  const [source, target] = [lab.random(8), lab.target(8)];
  const waiting = b.receive(target);
  await probe(lab.device, { verify: true, timeout: 100_000 });
  const before = holdings(DEVICE);
  const features = await probe(lab.device, { verify: true, timeout: 100_000 });
  await eventually(() => expect(holdings(DEVICE)).toEqual(before));

  const expected = (name) => (has(name) ? 'supported' : driver.unknown.includes(name) ? 'unknown' : 'unsupported');
  expect(featureNames.map((name) => [name, features[name].status])).toEqual(
    featureNames.map((name) => [name, expected(name)]),
  );
  expect(driver.supported.filter((name) => features[name].evidence !== 'executed')).toEqual([]);
  expect(features.maxInlineBytes).toBe(driver.maxInlineBytes);
  await Promise.all([waiting, a.send(source)]);
  expect(target.buffer).toEqual(source.buffer);
  // `npm run generate` makes the table in docs/features.md from these.
  if (process.env.RDMA_VERBS_PROFILE)
    writeFileSync(join(ROOT, `build/reports/features-${driver.name}.json`), JSON.stringify(features));
});

test('a probe that runs out of time says unknown, and an aborted one rejects', async () => {
  const features = await probe(lab.device, { verify: true, timeout: 0 });
  expect(driver.supported.filter((name) => features[name].status === 'unsupported')).toEqual([]);
  const controller = new AbortController();
  const probing = probe(lab.device, { verify: true, signal: controller.signal });
  controller.abort();
  await expect(probing).rejects.toMatchObject({ name: 'AbortError' });
});

testLogic('requirements are checked, from code and from the command', async () => {
  await requireFeatures(lab.device, ['write', 'read']);
  expect(await failure(requireFeatures(lab.device, ['read', 'readV2']))).toMatchObject({
    code: 'ERR_RDMA_UNSUPPORTED',
    feature: 'readV2',
  });
  await expect(requireFeatures(lab.device, ['teleport'])).rejects.toThrow("received 'teleport'");

  const met = await startCli('probe', '--device', DEVICE, '--json', '--require', ' Write, READ').done;
  expect([met.status, JSON.parse(met.stdout).features.read.evidence]).toEqual([0, 'executed']);
  const missed = await startCli('probe', '--device', DEVICE, '--require', 'maskedAtomics').done;
  expect(missed).toMatchObject({
    status: 1,
    stdout: expect.stringMatching(/^send +supported/m),
    stderr: expect.stringMatching('maskedAtomics'),
  });
});

if (has('atomicWrite')) {
  test('atomic write and flush work in a batch, among ordinary requests', async () => {
    const completionQueue = lab.device.createCompletionQueue({ mode: 'manual' });
    const [{ batch }] = await lab.pair({ completionQueue });
    const [source, target] = [lab.random(8), lab.domain.allocate(24, { remoteWrite: true, remoteFlush: has('flush') })];
    batch.write(0, source, 0, 8, target.remote(), 0);
    batch.atomicWrite(1, target.remote(), 8, 2n ** 64n - 2n);
    batch.write(2, source, 0, 8, target.remote(), 16);
    if (has('flush')) batch.flush(3, target.remote(), 0, 24);
    batch.post();
    const operations = ['write', 'atomicWrite', 'write', ...(has('flush') ? ['flush'] : [])];
    expect(await collect(completionQueue, operations.length)).toMatchObject(
      operations.map((operation, id) => ({ id, operation, status: 'success' })),
    );
    expect([...target.view(BigUint64Array)]).toEqual([word({ source }), 2n ** 64n - 2n, word({ source })]);
  });
}

if (!driver.standIn)
  test("a port's rate is the kernel's, with this release of rdma-core", () => {
    const [{ rateGigabitsPerSecond }] = lab.device.ports;
    expect(rateGigabitsPerSecond).toBe(
      parseFloat(readFileSync(`/sys/class/infiniband/${DEVICE}/ports/1/rate`, 'utf8')),
    );
  });

test("the probe's word on paging agrees with what a large write does", async () => {
  // In a process of its own, since what one probe has learned would refuse the region.
  async function writeIntoPagedMemory(require, { name }) {
    const { openDevice, probe } = require('rdma-verbs');
    const device = openDevice(name);
    const domain = device.createProtectionDomain();
    let arrived = false;
    if ((await probe(device)).onDemandPaging.status === 'supported') {
      const [a, b] = await require('./dist/capabilities').connectLoopback(domain);
      const source = domain.register(require('node:crypto').randomBytes(50_000));
      const target = domain.allocate(source.length, { remoteWrite: true, onDemandPaging: true });
      await Promise.all([b.receive(), a.write(source, target.remote()), a.send([])]);
      arrived = target.buffer.equals(source.buffer);
    }
    const { status } = (await probe(device, { verify: true, timeout: 100_000 })).onDemandPaging;
    console.log(JSON.stringify({ arrived, status }));
    device.close();
  }
  const { stdout } = await startScript(writeIntoPagedMemory, { name: DEVICE }).done;
  const { arrived, status } = JSON.parse(stdout);
  expect(status).toBe(arrived ? 'supported' : 'unsupported');
});
