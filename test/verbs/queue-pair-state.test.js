// Runs in: simulated, rxe, siw (--all)
const { isAvailable, listDevices } = require('rdma-verbs');
const { parseGid } = require('../../dist/verbs');
const { eventually, failure, useDevice } = require('../helpers/device');
const { ADDRESS, DEVICE, driver, testLogic } = require('../helpers/drivers');
const { startCli } = require('../helpers/processes');

const lab = useDevice();

async function expectWorking(queuePair) {
  const [source, target] = [lab.random(3000, { remoteRead: true }), lab.target(3000)];
  await queuePair.read(target, source.remote());
  expect(target.buffer).toEqual(source.buffer);
}

testLogic('the device is listed, with an active port, and info prints the same', async () => {
  expect(isAvailable()).toBe(true);
  const { name, guid, ports, limits } = lab.device;
  expect(listDevices()).toContainEqual({ name: DEVICE, guid, transport: driver.iwarp ? 'iwarp' : 'infiniband' });
  expect(ports[0]).toMatchObject({ number: 1, state: 'active' });

  const report = JSON.parse((await startCli('info', '--json', '--device', DEVICE).done).stdout);
  const printedLimits = { ...limits, maxRegionBytes: String(limits.maxRegionBytes) };
  expect(report).toMatchObject({ schemaVersion: 1, devices: [{ name, guid, limits: printedLimits }] });
  expect(report.devices[0].ports[0].gids).toEqual(ports[0].gids);
  expect((await startCli('info').done).stdout).toContain(ports[0].gids[0].gid);
});

if (!driver.iwarp) {
  test('options of connect reach the device, in real units', async () => {
    const options = {
      ackTimeout: 60,
      retryCount: 3,
      receiverNotReadyRetryCount: 2,
      receiverNotReadyDelay: 1.9,
      readDepth: 2,
      mtuBytes: 512,
    };
    const [a, b] = await lab.pair({}, {}, options);
    expect(a.query()).toMatchObject({
      ...options,
      state: 'readyToSend',
      remoteQueuePairNumber: b.number,
      ackTimeout: expect.closeTo(67.1, 1),
      receiverNotReadyDelay: 1.92,
      access: { remoteRead: true, remoteWrite: true },
    });
    await expectWorking(a);
  });

  test('a peer that expects the first sequence number to be 0, and writes its GID as bytes, gets every write', async () => {
    const asFromC = ({ endpoint: { queuePairNumber, lid, gid } }) => ({
      queuePairNumber,
      lid,
      gid: parseGid('gid', gid).toString('hex').match(/../g).join(':'),
    });
    for (const sendSequenceNumber of [0, '0', ' 0X000000 ', 0]) {
      const [a, b] = [lab.domain.createQueuePair(), lab.domain.createQueuePair()];
      a.connect(asFromC(b), { sendSequenceNumber });
      b.connect(asFromC(a), { sendSequenceNumber });
      expect(a.endpoint.sequenceNumber).toBe(0);
      const [source, target] = [lab.random(64), lab.target(64)];
      await a.write(source, target.remote());
      expect(target.buffer).toEqual(source.buffer);
    }
  });

  test('a first sequence number that does not fit 24 bits is refused, and leaves the queue pair as it was', () => {
    const a = lab.domain.createQueuePair();
    const { endpoint } = a;
    for (const sendSequenceNumber of [-1, 2 ** 24, 0.5, 'first'])
      expect(() => a.connect(endpoint, { sendSequenceNumber })).toThrow(/sendSequenceNumber.* 0 to 16777215/);
    expect([a.state, a.endpoint]).toEqual(['init', endpoint]);
  });

  test('modify takes a queue pair through its states, and names what is missing or illegal', async () => {
    const [a, b] = await lab.pair();
    const { address, mtuBytes } = a.query();
    const pending = a.receive(lab.target(8));
    for (const queuePair of [a, b]) queuePair.modify({ state: 'reset' });
    expect((await failure(pending)).status).toBe('flushed');

    expect(() => a.modify({ state: 'readyToSend' })).toThrow('cannot go from reset to readyToSend');
    expect(() => a.modify({ state: 'init', port: 1 })).toThrow('also needs pkeyIndex, access');
    const init = { state: 'init', port: 1, pkeyIndex: 0, access: { remoteRead: true } };
    expect(() => a.modify({ ...init, retryCount: 1 })).toThrow('but received retryCount');
    for (const [queuePair, { number }] of [
      [a, b],
      [b, a],
    ]) {
      queuePair.modify(init);
      queuePair.modify({
        state: 'readyToReceive',
        address,
        mtuBytes,
        remoteQueuePairNumber: number,
        receiveSequenceNumber: 5,
        responderDepth: 1,
        receiverNotReadyDelay: 1,
      });
      queuePair.modify({
        state: 'readyToSend',
        sendSequenceNumber: 5,
        ackTimeout: 500,
        retryCount: 7,
        receiverNotReadyRetryCount: 7,
        readDepth: 1,
      });
    }
    await expectWorking(a);
  });

  test('a failed pair can be reset and connected again', async () => {
    const [a, b] = await lab.pair();
    expect((await failure(a.write(lab.random(8), lab.random(8).remote()))).status).toBe('remoteAccessError');
    for (const queuePair of [a, b]) queuePair.modify({ state: 'reset' });
    a.connect(b.endpoint);
    b.connect(a.endpoint);
    await expectWorking(a);
    await expectWorking(b);
  });
}

if (driver.software && !driver.iwarp) {
  test('the GID is chosen by address, follows a peer that has only one, and can be overridden', async () => {
    const { gids } = lab.device.ports[0];
    const ipv6 = gids.find(({ gid }) => gid === process.env.RDMA_VERBS_ADDRESS6);
    const [chosen] = await lab.pair({ pkey: 0x7fff });
    expect(chosen.query().address.gid).toBe(`::ffff:${ADDRESS}`);

    const [overridden, follower] = await lab.pair({ gidIndex: ipv6.index }, {});
    expect(follower.query().address).toMatchObject({ gid: ipv6.gid, gidIndex: ipv6.index });
    await expectWorking(overridden);

    const [a, b] = [lab.domain.createQueuePair(), lab.domain.createQueuePair()];
    const asTyped = ({ queuePairNumber, sequenceNumber }) => ({
      queuePairNumber: ` 0X${queuePairNumber.toString(16)}`,
      sequenceNumber: `${sequenceNumber} `,
      gid: ` ${ADDRESS} `,
    });
    a.connect(asTyped(b.endpoint));
    b.connect(asTyped(a.endpoint));
    await expectWorking(a);

    const lonely = lab.domain.createQueuePair({ sourceGid: ADDRESS });
    expect(await failure(() => lonely.connect(overridden.endpoint))).toMatchObject({ code: 'ERR_RDMA_NO_ROUTE' });
  });

  test('draining the send queue is an event', async () => {
    const [a] = await lab.pair();
    let drained = false;
    a.on('sendQueueDrained', () => (drained = true));
    const writing = a.write(lab.random(2 ** 22), lab.target(2 ** 22).remote());
    a.modify({ state: 'sendQueueDrained', notifyWhenDrained: true });
    await eventually(() => expect(drained).toBe(true));
    a.modify({ state: 'readyToSend' });
    await expectWorking(a);
    await writing;
  });
}
