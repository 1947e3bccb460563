// Runs in: simulated, siw, rxe (--all)
const { openDevice } = require('rdma-verbs');
const { failure, landed, useDevice } = require('../helpers/device');
const { DEVICE, driver, has } = require('../helpers/drivers');

const lab = useDevice();

async function expectRefusals(cases) {
  for (const [action, kind, message] of cases) {
    const error = await failure(action);
    expect([String(action), error.code ?? error.name, error.message]).toEqual([
      String(action),
      kind,
      expect.stringMatching(message),
    ]);
  }
}

test('a bad operation is refused before anything is posted, and the queue pair works on', async () => {
  const [a, b] = await lab.pair();
  const [source, target, closed] = [lab.random(64), lab.target(64), lab.random(8)];
  const foreign = lab.device.createProtectionDomain().allocate(8);
  const remote = target.remote();
  closed.close();

  await expectRefusals([
    [() => source.slice(0, 65), 'RangeError', /end to be an integer from 0 to 64, but received 65/],
    [() => source.slice(-1), 'RangeError', /start/],
    [() => source.slice(NaN), 'RangeError', /received NaN/],
    [() => source.slice(8, 4), 'RangeError', /from 8 to 64/],
    [() => source.slice('1'), 'TypeError', /received '1'/],
    [() => source.slice(8, 16).slice(0, 9), 'RangeError', /from 0 to 8/],
    [() => target.remote(0.5), 'RangeError', /0\.5/],
    [() => source.view(Float64Array, 0, 12), 'RangeError', /multiple of 8/],
    [() => closed.remote(), 'ERR_RDMA_CLOSED', /memory region/],
    [() => a.write(source, target.remote(1)), 'RangeError', /at most the 63 bytes/],
    [() => a.read(source, target.remote(0, 8)), 'RangeError', /at most the 8 bytes/],
    [() => a.write(closed, remote), 'ERR_RDMA_CLOSED', /memory region/],
    [() => b.receive(closed), 'ERR_RDMA_CLOSED', /memory region/],
    [() => a.write(foreign, remote), 'TypeError', /protection domain/],
    [() => a.write(Buffer.alloc(8), remote), 'TypeError', /allocate\(\) or register\(\)/],
    [() => a.write(undefined, remote), 'TypeError', /local memory/],
    [() => a.write([source.slice(0, 1), null], remote), 'TypeError', /received null/],
    [() => a.write(source, target), 'TypeError', /remote\(\)/],
    [() => a.write(source), 'TypeError', /remote memory/],
    [() => a.write(source, remote, 7), 'TypeError', /options/],
    [() => a.write(source, remote, { fence: 'yes' }), 'TypeError', /fence/],
    [() => a.write(source, remote, { signal: {} }), 'TypeError', /AbortSignal/],
    [() => a.send(Array(5).fill(source.slice(0, 1))), 'RangeError', /at most 4 \(maxSegments\)/],
    [() => a.send(source, { to: {} }), 'TypeError', /connected queue pair/],
    [() => a.batch, 'ERR_RDMA_INVALID_STATE', /manual/],
    [() => a.completionQueue.poll(), 'ERR_RDMA_INVALID_STATE', /manual/],
  ]);
  if (has('fetchAdd', 'sendWithImmediate')) {
    await expectRefusals([
      [() => a.fetchAdd(target.remote(4), 1n), 'RangeError', /aligned to 8 bytes/],
      [() => a.fetchAdd(target.remote(0, 4), 1n), 'RangeError', /at most the 4 bytes/],
      [() => a.fetchAdd(remote, 1), 'TypeError', /bigint/],
      [() => a.compareSwap(remote, 0n, 2n ** 64n), 'RangeError', /desired/],
      [() => a.send(source, { immediate: 2 ** 32 }), 'RangeError', /immediate/],
      [() => a.send(source, { immediate: -1 }), 'RangeError', /immediate/],
    ]);
  }

  expect(target.buffer).toEqual(Buffer.alloc(64));
  await a.write(source, remote);
  await landed(a);
  expect(target.buffer).toEqual(source.buffer);
});

test('bad arguments to constructors name what is wrong', async () => {
  const { device, domain } = lab;
  const small = device.createCompletionQueue({ depth: 100 });
  await expectRefusals([
    [() => openDevice('nothing0'), 'ERR_RDMA_NO_DEVICE', new RegExp(`called nothing0. There is: .*${DEVICE}`)],
    [() => openDevice(3), 'TypeError', /name/],
    [() => domain.allocate(0), 'RangeError', /length/],
    [() => domain.allocate(2 ** 53), 'RangeError', /length/],
    [() => domain.allocateAsync('8'), 'TypeError', /length/],
    [() => domain.allocate(8, { remotewrite: true }), 'TypeError', /remoteWrite.*received 'remotewrite'/],
    [() => domain.allocate(8, { remoteWrite: 1 }), 'TypeError', /true or false/],
    [() => domain.register('text'), 'TypeError', /typed array/],
    [() => domain.register(new Uint8Array(0)), 'RangeError', /empty/],
    [() => domain.register(new Uint8Array(new ArrayBuffer(8, { maxByteLength: 16 }))), 'TypeError', /resizable/],
    [() => domain.register(new SharedArrayBuffer(8, { maxByteLength: 16 })), 'TypeError', /resizable/],
    [() => domain.createQueuePair({ type: 'xrc' }), 'TypeError', /'rc', 'uc', 'ud'/],
    [() => domain.createQueuePair({ sendDepth: 2 ** 30 }), 'RangeError', /sendDepth/],
    [() => domain.createQueuePair({ maxInlineBytes: NaN }), 'RangeError', /maxInlineBytes/],
    [() => domain.createQueuePair({ port: 9 }), 'RangeError', /port/],
    [() => domain.createQueuePair({ gidIndex: 200 }), 'RangeError', /in the table of port 1/],
    [() => domain.createQueuePair({ pkey: ' 0X7abc ' }), 'ERR_RDMA_NO_ROUTE', /not in partition 0x7abc/],
    [() => domain.createQueuePair({ completionQueue: {} }), 'TypeError', /completionQueue/],
    [() => domain.createQueuePair({ completionQueue: small }), 'ERR_RDMA_QUEUE_FULL', /128 completions, but only 100/],
    [() => device.createCompletionQueue({ mode: 'eager' }), 'TypeError', /mode/],
    [() => domain.createQueuePair().send(domain.allocate(1)), 'ERR_RDMA_INVALID_STATE', /Connect it first/],
  ]);
  expect(small.available).toBe(100);
  const typed = openDevice(` ${DEVICE.toUpperCase()} `);
  expect(typed.name).toBe(DEVICE);
  typed.close();
});

if (driver.iwarp) {
  test('connecting by endpoint says that iWARP needs an address', async () => {
    const queuePair = lab.domain.createQueuePair();
    await expectRefusals([
      [() => queuePair.connect(queuePair.endpoint), 'ERR_RDMA_UNSUPPORTED', /connect\(\) and listen\(\)/],
    ]);
  });
} else {
  test('a malformed endpoint is refused, and the queue pair can still connect', async () => {
    const [a, b] = [lab.domain.createQueuePair(), lab.domain.createQueuePair()];
    const good = JSON.parse(JSON.stringify(b.endpoint));
    await expectRefusals([
      [() => a.connect(JSON.stringify(good)), 'TypeError', /endpoint to be an object/],
      [() => a.connect({}), 'TypeError', /queuePairNumber/],
      [() => a.connect({ queuePairNumber: 17 }), 'TypeError', /a gid or a lid/],
      [() => a.connect({ ...good, queuePairNumber: 2 ** 24 }), 'RangeError', /queuePairNumber/],
      [() => a.connect({ ...good, gid: 'fe80:::1' }), 'TypeError', /endpoint.gid/],
      [() => a.connect({ ...good, gids: Array(17).fill(good.gids[0]) }), 'TypeError', /at most 16/],
      [() => a.connect({ ...good, mtuBytes: 1500 }), 'RangeError', /256, 512/],
      [() => a.connect({ ...good, version: 2 }), 'RangeError', /version/],
      [() => a.connect({ ...good, type: 'ud' }), 'TypeError', /like this queue pair/],
      [() => a.connect(good, { retryCount: 8 }), 'RangeError', /retryCount/],
    ]);
    a.connect(good);
    b.connect(a.endpoint);
    await expectRefusals([[() => a.connect(good), 'ERR_RDMA_INVALID_STATE', /reset/]]);
    const [source, target] = [lab.random(8), lab.target(8)];
    await a.write(source, target.remote());
    expect(target.buffer).toEqual(source.buffer);
  });
}
