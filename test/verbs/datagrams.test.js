// Runs in: simulated, rxe, siw (--all)
const { setTimeout: delay } = require('node:timers/promises');
const { joinMulticast, listenDatagram, lookupDatagram } = require('rdma-verbs');
const { collect, failure, nextRequest, useDevice } = require('../helpers/device');
const { ADDRESS, driver, has } = require('../helpers/drivers');
const { collectGarbage } = require('../helpers/gc');

const lab = useDevice();
const datagramPair = (options) => [0, 1].map(() => lab.domain.createQueuePair({ type: 'ud', ...options }));

if (!has('unreliableDatagram')) {
  test('datagrams are refused', async () => {
    const refusal = { code: 'ERR_RDMA_UNSUPPORTED', feature: 'unreliableDatagram' };
    expect(await failure(datagramPair)).toMatchObject(refusal);
    expect(await failure(lookupDatagram({ host: ADDRESS, port: 7000 }))).toMatchObject(refusal);
  });
} else {
  const addresses = driver.software ? [ADDRESS, process.env.RDMA_VERBS_ADDRESS6] : [undefined];

  test.each(addresses)(
    'a datagram from %s arrives without its header, and the reply finds the sender',
    async (sourceGid) => {
      const [a, b] = [
        lab.domain.createQueuePair({ type: 'ud', sourceGid, queueKey: 77 }),
        lab.domain.createQueuePair({ type: 'ud', queueKey: 77 }),
      ];
      const { mtuBytes } = b.endpoint;
      const [source, inbox, echo] = [lab.random(mtuBytes + 1), lab.target(mtuBytes), lab.target(mtuBytes)];
      for (const size of [0, 1, mtuBytes]) {
        const [received] = await Promise.all([
          b.receive(inbox),
          a.send(source.slice(0, size), { to: b.endpoint, immediate: size }),
        ]);
        expect(received).toMatchObject({ byteLength: size, immediate: size, sender: { queuePairNumber: a.number } });
        if (sourceGid) expect(received.sender.gid).toBe(a.endpoint.gid);
        await Promise.all([a.receive(echo), b.send(inbox.slice(0, size), { to: received.sender })]);
        expect(echo.buffer.subarray(0, size)).toEqual(source.buffer.subarray(0, size));
      }
      await expect(a.send(source, { to: b.endpoint })).rejects.toThrow(`at most ${mtuBytes} bytes, the port's MTU`);
      await expect(a.send(inbox)).rejects.toThrow("Expected the option 'to' to be an address handle");
      await expect(a.write(inbox, echo.remote())).rejects.toMatchObject({ code: 'ERR_RDMA_UNSUPPORTED' });
    },
  );

  test('datagrams work by batch, through a shared receive queue and an address handle closed in flight', async () => {
    const completionQueue = lab.device.createCompletionQueue({ mode: 'manual' });
    const sharedReceiveQueue = lab.domain.createSharedReceiveQueue({ datagram: true });
    const [a, b] = datagramPair({ completionQueue, sharedReceiveQueue });
    const [source, inbox] = [lab.random(200), lab.target(200)];
    const to = lab.domain.createAddressHandle(b.endpoint);
    sharedReceiveQueue.batch.receive(1, inbox);
    sharedReceiveQueue.batch.post();
    a.batch.send(2, source, 0, 200, { to });
    a.batch.post();
    to.close();
    const completions = (await collect(completionQueue, 2)).sort((first, second) => first.id - second.id);
    expect(completions).toMatchObject([
      { byteLength: 200, sender: { queuePairNumber: a.number } },
      { status: 'success' },
    ]);
    expect(inbox.buffer).toEqual(source.buffer);
    expect(() => a.batch.send(3, source, 0, 1, { to })).toThrow('address handle is closed');
  });

  test('a lookup finds a service with its private data, and fails as connect does', async () => {
    const [client, server] = datagramPair();
    const listener = await listenDatagram({ host: ADDRESS });
    const destination = { host: ADDRESS, port: listener.address().port };
    const [question, answer] = [lab.random(180).buffer, lab.random(136).buffer];
    const looking = lookupDatagram({ ...destination, privateData: question });
    const request = await nextRequest(listener);
    expect(request.privateData).toEqual(question);
    expect((await failure(() => request.accept({ queuePair: server, privateData: question }))).limit).toBe(136);
    request.accept({ queuePair: server, privateData: answer });
    const service = await looking;
    expect(service.privateData).toEqual(answer);
    const [source, inbox] = [lab.random(9), lab.target(9)];
    await Promise.all([server.receive(inbox), client.send(source, { to: service.address })]);
    expect(inbox.buffer).toEqual(source.buffer);

    expect((await failure(lookupDatagram({ ...destination, privateData: Buffer.alloc(181) }))).limit).toBe(180);
    nextRequest(listener).then((refused) => refused.reject(answer));
    expect(await failure(lookupDatagram(destination))).toMatchObject({
      code: 'ERR_RDMA_REJECTED',
      privateData: answer,
    });
    listener.close();
    expect((await failure(lookupDatagram(destination))).code).toBe('ECONNREFUSED');
  });
}

if (has('multicast')) {
  test('the garbage collector leaves a queue pair whose batch has receives posted', async () => {
    const completionQueue = lab.device.createCompletionQueue({ mode: 'manual' });
    const [source, inbox] = [lab.random(8), lab.target(8)];
    const to = (() => {
      const { batch, endpoint } = lab.domain.createQueuePair({ type: 'ud', completionQueue });
      batch.receive(5, inbox);
      batch.post();
      return endpoint;
    })();
    await collectGarbage();
    await lab.domain.createQueuePair({ type: 'ud' }).send(source, { to });
    expect(await collect(completionQueue, 1)).toMatchObject([{ id: 5, status: 'success' }]);
    expect(inbox.buffer).toEqual(source.buffer);
  });

  test('a multicast datagram reaches each member, until it leaves', async () => {
    const group = '239.255.7.7';
    const members = datagramPair();
    const sender = lab.domain.createQueuePair({ type: 'ud' });
    const memberships = await Promise.all(members.map((queuePair) => joinMulticast({ group, queuePair })));
    const { addressHandle: to } = await joinMulticast({ group, queuePair: sender, sendOnly: true });
    const [source, ...inboxes] = [lab.random(50), lab.target(50), lab.target(50)];
    const receiveAll = () => members.map((member, index) => member.receive(inboxes[index]));
    await Promise.all([...receiveAll(), sender.send(source, { to })]);
    expect(inboxes.map(({ buffer }) => buffer)).toEqual([source.buffer, source.buffer]);

    memberships[0].close();
    const [gone, staying] = receiveAll();
    await Promise.all([staying, sender.send(source, { to })]);
    expect(await Promise.race([gone, delay(200, 'nothing')])).toBe('nothing');
    members[1].close();
    expect(memberships[1].closed).toBe(true);
    await expect(joinMulticast({ group: ADDRESS, queuePair: sender })).rejects.toThrow('multicast address');
  });
}

if (has('unreliableConnection')) {
  test('an unreliable connection sends and writes, and refuses a read', async () => {
    const [a, b] = await lab.pair({ type: 'uc' });
    const [source, target, inbox] = [lab.random(5000), lab.target(5000), lab.target(5000)];
    await Promise.all([b.receive(inbox), a.write(source, target.remote()), a.send(source)]);
    expect([target.buffer, inbox.buffer]).toEqual([source.buffer, source.buffer]);
    expect(await failure(a.read(inbox, target.remote()))).toMatchObject({
      code: 'ERR_RDMA_UNSUPPORTED',
      feature: 'read',
    });
  });
}
