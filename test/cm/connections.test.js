// Runs in: simulated, rxe, siw
const { randomBytes } = require('node:crypto');
const { once } = require('node:events');
const { connect, listen, privateDataLimits } = require('rdma-verbs');
const { collect, connections, failure, nextRequest, useDevice } = require('../helpers/device');
const { ADDRESS, DEVICE, driver } = require('../helpers/drivers');

const lab = useDevice();
const LIMITS = driver.iwarp
  ? { connect: 251, accept: 251, reject: 251, padded: false }
  : { connect: 56, accept: 196, reject: 148, padded: true };

const opened = [];
const keep = (...closables) => (opened.push(...closables), closables);
afterEach(() => opened.splice(0).forEach((closable) => closable.close()));

async function listening(options = { host: ADDRESS }) {
  const [listener] = keep(await listen(options));
  return { listener, to: { host: ADDRESS, port: listener.address().port } };
}

const join = async (listener, options, acceptOptions) =>
  keep(
    ...(await Promise.all([connect(options), nextRequest(listener).then((request) => request.accept(acceptOptions))])),
  );

async function expectWorking([client, server]) {
  const [source, inbox] = [client.protectionDomain.allocate(100), server.protectionDomain.allocate(100)];
  source.buffer.set(randomBytes(100));
  await Promise.all([server.queuePair.receive(inbox), client.queuePair.send(source)]);
  expect(inbox.buffer).toEqual(source.buffer);
}

describe('private data', () => {
  const endingInZeros = (length) => randomBytes(length).fill(0, Math.max(length - 3, 0));
  const asReceived = (data, step) => (LIMITS.padded ? Buffer.concat([data], LIMITS[step]) : data);
  const tooLong = (step) => ({ code: 'ERR_RDMA_PRIVATE_DATA_TOO_LONG', limit: LIMITS[step] });

  test.each([
    ['nothing', () => 0],
    ['a little', () => 7],
    ['the limit', (step) => LIMITS[step]],
  ])('%s arrives exactly', async (_, lengthFor) => {
    const { listener, to } = await listening();
    const [question, answer, refusal] = ['connect', 'accept', 'reject'].map((step) => endingInZeros(lengthFor(step)));
    const [client, server] = await join(listener, { ...to, privateData: question }, { privateData: answer });
    expect(server.peerPrivateData).toEqual(asReceived(question, 'connect'));
    expect(client.peerPrivateData).toEqual(asReceived(answer, 'accept'));
    expect(client.privateDataPadded).toBe(LIMITS.padded);

    nextRequest(listener).then((request) => request.reject(refusal));
    const error = await failure(connect(to));
    expect(error).toMatchObject({ code: 'ERR_RDMA_REJECTED', reason: 'consumer', privateDataPadded: LIMITS.padded });
    expect(error.privateData).toEqual(asReceived(refusal, 'reject'));
  });

  test('one byte more is refused before anything is sent, and the request can still be answered', async () => {
    expect(privateDataLimits(lab.device)).toEqual(LIMITS);
    const { listener, to } = await listening();
    for (const length of [LIMITS.connect + 1, 256, 300]) {
      expect(await failure(connect({ ...to, privateData: endingInZeros(length) }))).toMatchObject(tooLong('connect'));
    }
    const connecting = connect({ ...to, privateData: Buffer.from('first') });
    const request = await nextRequest(listener);
    expect(request.privateData.toString('latin1', 0, 5)).toBe('first');
    expect(await failure(request.accept({ privateData: endingInZeros(LIMITS.accept + 1) }))).toMatchObject(
      tooLong('accept'),
    );
    expect(await failure(() => request.reject(endingInZeros(LIMITS.reject + 1)))).toMatchObject(tooLong('reject'));
    await expect(request.accept({ protectionDomain: {} })).rejects.toThrow('protectionDomain');
    await expect(request.accept({ sendDepth: 0 })).rejects.toThrow('sendDepth');
    await expectWorking(keep(...(await Promise.all([connecting, request.accept()]))));
    await expect(request.accept()).rejects.toThrow('accepted already');
  });
});

test('addresses, the route and the options are what was asked for', async () => {
  const { listener, to } = await listening();
  const options = {
    localAddress: ADDRESS,
    typeOfService: 0x68,
    readDepth: 3,
    responderDepth: 2,
    retryCount: 5,
    ackTimeout: 1000,
  };
  const [client, server] = await join(listener, { host: ` ${ADDRESS} `, port: `${to.port}`, ...options });
  expect(client.remoteAddress).toEqual({ family: 'IPv4', address: ADDRESS, port: to.port });
  expect(server.remoteAddress).toEqual(client.localAddress);
  expect([client.device.name, server.device.name]).toEqual([DEVICE, DEVICE]);
  await expectWorking([client, server]);
  if (driver.iwarp) return expect(client.route).toBeUndefined();

  expect(client.queuePair.query()).toMatchObject({ retryCount: 5, ackTimeout: expect.closeTo(1073.7, 0) });
  if (!driver.software) return;
  const gid = `::ffff:${ADDRESS}`;
  expect(client.route).toMatchObject({
    sourceGid: gid,
    destinationGid: gid,
    pkey: 0xffff,
    serviceLevel: 0,
    trafficClass: 0x68,
    mtuBytes: 1024,
  });
  expect(server.route.trafficClass).toBe(0x68);
  // rxe rounds depths up to a power of two.
  expect(server.queuePair.query()).toMatchObject({ readDepth: 2, responderDepth: 4 });
});

if (driver.software) {
  test('a wildcard listener takes IPv4, IPv6 and localhost', async () => {
    const { listener, to } = await listening({});
    const ipv6 = process.env.RDMA_VERBS_ADDRESS6;
    for (const [host, address] of [
      [ADDRESS, ADDRESS],
      [`[${ipv6.toUpperCase()}]`, ipv6],
      ['localhost', ADDRESS],
      ['::1', ADDRESS],
    ]) {
      const ends = await join(listener, { ...to, host });
      expect(ends[1].localAddress.address).toBe(address);
      await expectWorking(ends);
    }
  });

  test('localhost works for listening too', async () => {
    const { listener, to } = await listening({ host: 'localhost' });
    await expectWorking(await join(listener, { port: to.port }));
  });

  test('each way of failing has the same code on every transport', async () => {
    const { listener, to } = await listening();
    const codeOf = async (attempt) => (await failure(attempt)).code;
    expect(await codeOf(listen(to))).toBe('EADDRINUSE');
    expect(await codeOf(connect({ ...to, timeout: 500 }))).toBe('ETIMEDOUT');
    listener.close();
    expect(await codeOf(connect(to))).toBe('ECONNREFUSED');
    // The guest has no route to this documentation address.
    const elsewhere = { host: '203.0.113.9', port: 7000 };
    expect(await failure(connect(elsewhere))).toMatchObject({
      code: 'ERR_RDMA_NO_ROUTE',
      message: expect.stringContaining(ADDRESS),
    });
    expect(await failure(listen(elsewhere))).toMatchObject({
      code: 'EADDRNOTAVAIL',
      message: expect.stringContaining(ADDRESS),
    });
    for (const attempt of [connect, listen]) {
      const error = await failure(attempt({ gid: 'fe80::1', serviceId: '0x1061234' }));
      expect(error).toMatchObject({
        code: 'ERR_RDMA_UNSUPPORTED',
        message: expect.stringContaining('cannot work on RoCE'),
      });
    }
    await expect(connect({ host: ADDRESS })).rejects.toThrow('port');
    await expect(connect({ ...to, timeOut: 1 })).rejects.toThrow("received 'timeOut'");
  });
}

test('work issued in prepare goes out once connected, and an error there refuses the request', async () => {
  const { listener, to } = await listening();
  let inbox, receiving;
  const greet = ({ protectionDomain, queuePair }) =>
    void queuePair.send(protectionDomain.register(Buffer.from('early')));
  const prepare = async ({ protectionDomain, queuePair }) => {
    inbox = await protectionDomain.allocateAsync(5);
    receiving = queuePair.receive(inbox);
  };
  await join(listener, { ...to, prepare: greet }, { prepare });
  await receiving;
  expect(inbox.buffer.toString()).toBe('early');

  const refused = failure(connect(to));
  await expect(
    (await nextRequest(listener)).accept({ prepare: () => Promise.reject(new Error('mine')) }),
  ).rejects.toThrow('mine');
  expect((await refused).code).toBe('ERR_RDMA_REJECTED');
});

test.each([0, 1])('disconnect from side %i delivers what was sent, and both sides close once', async (side) => {
  const ends = keep(...(await connections()));
  await expectWorking(ends);
  const [leaving, staying] = side === 0 ? ends : ends.toReversed();
  const events = [];
  for (const end of ends) end.on('close', (error) => events.push(error));
  const closed = Promise.all(ends.map((end) => once(end, 'close')));
  const [source, inbox] = [leaving.protectionDomain.allocate(300_000), staying.protectionDomain.allocate(300_000)];
  source.buffer.fill('last words');
  const [last, unanswered] = [staying.queuePair.receive(inbox), staying.queuePair.receive(inbox.slice(0, 1))];
  await Promise.all([leaving.queuePair.send(source), leaving.disconnect(), last, closed]);
  expect(inbox.buffer.equals(source.buffer)).toBe(true);
  expect((await failure(unanswered)).code).toBe('ECONNRESET');
  await staying.disconnect();
  expect(events).toEqual([undefined, undefined]);
  expect(ends.flatMap((end) => [end.closed, end.queuePair.closed, end.protectionDomain.closed])).toEqual(
    Array(6).fill(true),
  );
});

test('a given domain and completion queue outlive the connection, and its last completions can be polled', async () => {
  const completionQueue = lab.device.createCompletionQueue({ mode: 'manual' });
  const [source, inbox] = [lab.random(8), lab.target(8)];
  const prepare = ({ queuePair }) => queuePair.batch.receive(4, inbox);
  const [client, server] = await connections(
    { protectionDomain: lab.domain },
    { protectionDomain: lab.domain, completionQueue, prepare },
  );
  await client.queuePair.send(source);
  await client.disconnect();
  expect(await collect(completionQueue, 1)).toMatchObject([{ id: 4, status: 'success' }]);
  await server.disconnect();
  expect([inbox.buffer, lab.domain.closed, completionQueue.available]).toEqual([
    source.buffer,
    false,
    completionQueue.depth,
  ]);
});

test('a listener bounds its unanswered requests in number and time, and survives clients that vanish', async () => {
  expect((await failure(listen({ requestTimeout: 0 }))).message).toMatch('more than 0 milliseconds');
  // The first two requests must still be held when the third comes, and a guest is slow.
  const requestTimeout = driver.standIn ? 1500 : 3000;
  const { listener, to } = await listening({ host: ADDRESS, backlog: 2, requestTimeout });
  const held = [failure(connect(to)), failure(connect(to))];
  const requests = [await nextRequest(listener), await nextRequest(listener)];
  expect((await failure(connect({ ...to, timeout: requestTimeout - 500 }))).code).toBe('ERR_RDMA_REJECTED');
  expect((await Promise.all(held)).map(({ code }) => code)).toEqual(['ERR_RDMA_REJECTED', 'ERR_RDMA_REJECTED']);
  expect((await failure(requests[0].accept())).code).toBe('ETIMEDOUT');

  const controller = new AbortController();
  const vanishing = failure(connect({ ...to, signal: controller.signal }));
  const orphan = await nextRequest(listener);
  controller.abort();
  expect((await vanishing).name).toBe('AbortError');
  // iWARP has no confirmation, so there the accept can succeed and the connection then closes.
  const outcome = await orphan
    .accept()
    .then((connection) => connection.closed || once(connection, 'close'))
    .then(
      () => 'closed',
      ({ code }) => code,
    );
  expect(driver.iwarp ? ['closed', 'ECONNRESET'] : ['ECONNRESET']).toContain(outcome);
  await expectWorking(await join(listener, to));

  const loop = nextRequest(listener);
  listener.close();
  expect(await loop).toBeUndefined();
});
