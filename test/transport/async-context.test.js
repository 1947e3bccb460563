// Runs in: stand-in
// Each scenario has a process of its own, since Node 20 follows contexts only once a storage has been used.
const { onStandIn } = require('../stand-in/scenario');

test("an object's listeners run in the context that created it, and what they store reaches no other", async () => {
  const seen = await onStandIn(async ({ device, domain, pair, raise }) => {
    const { once } = require('node:events');
    const { joinMulticast, listen, openDevice } = require('rdma-verbs');
    const { connections } = require('./test/helpers/device');
    const storage = new (require('node:async_hooks').AsyncLocalStorage)();
    const makers = {
      device: () => openDevice(),
      completionQueue: () => device.createCompletionQueue(),
      sharedReceiveQueue: () => domain.createSharedReceiveQueue(),
      queuePair: () => domain.createQueuePair(),
      listener: () => listen(),
      connection: async () => (await connections())[0],
      membership: () => joinMulticast({ group: '239.1.2.3', queuePair: domain.createQueuePair({ type: 'ud' }) }),
    };
    const seen = {};
    const hear = (name) => () => {
      seen[name] = storage.getStore();
      storage.enterWith(`stored by ${name}`);
    };
    const objects = [];
    for (const [name, make] of Object.entries(makers)) {
      objects.push((await storage.run(name, make)).on('close', hear(name)));
    }
    // Each is closed by a listener of the one before it.
    objects.forEach((object, index) => object.on('close', () => objects[index + 1]?.close()));
    objects[0].close();
    await once(objects.at(-1), 'close');

    // These come straight from the device.
    const other = storage.run('portActive', () => openDevice()).on('portActive', hear('portActive'));
    await raise('portActive', other, 'portActive');
    const [a] = storage.run('established', () => pair());
    await raise('established', a.on('established', hear('established')), 'established', a);
    const sharedReceiveQueue = storage.run('lowWater', () => domain.createSharedReceiveQueue());
    const [b, c] = pair({ sharedReceiveQueue });
    const receiving = sharedReceiveQueue.receive();
    sharedReceiveQueue.on('lowWater', hear('lowWater')).setLowWaterMark(1);
    const alive = setInterval(() => {}, 1000);
    await Promise.all([receiving, c.send([]), once(sharedReceiveQueue, 'lowWater')]);
    clearInterval(alive);
    b.close();
    return seen;
  });
  const closes = [
    'device',
    'completionQueue',
    'sharedReceiveQueue',
    'queuePair',
    'listener',
    'connection',
    'membership',
  ];
  const names = [...closes, 'portActive', 'established', 'lowWater'];
  expect(seen).toEqual(Object.fromEntries(names.map((name) => [name, name])));
});

test('what is stored while one peer is accepted, or a shared queue wakes, does not reach the next', async () => {
  const seen = await onStandIn(async ({ device, pair }) => {
    const { connect, listen } = require('rdma-verbs');
    const storage = new (require('node:async_hooks').AsyncLocalStorage)();
    storage.enterWith('server');
    const seen = { prepare: [], privateData: [], screen: [], wake: [] };
    const hear = (name) => () => {
      seen[name].push(storage.getStore() ?? 'nothing');
      storage.enterWith(`stored by ${name}`);
    };

    const host = process.env.RDMA_VERBS_ADDRESS;
    const listener = await listen({ host });
    listener.screen = hear('screen');
    const clients = [0, 1].map(() => connect({ host, port: listener.address().port }));
    for await (const request of listener) {
      await request.accept({ prepare: hear('prepare'), privateData: hear('privateData') });
      if (seen.prepare.length === clients.length) break;
    }
    await Promise.all(clients);

    const completionQueue = device.createCompletionQueue({ mode: 'manual' });
    const [a, b] = pair({ completionQueue });
    const region = a.protectionDomain.allocate(8);
    for (const id of [1, 2]) {
      while (completionQueue.pollOrSleep().count > 0);
      const woken = new Promise((resolve) => (completionQueue.onWake = () => resolve(hear('wake')())));
      b.batch.receive(id, region);
      b.batch.post();
      a.batch.send(id, region, 0, 8);
      a.batch.post();
      await woken;
    }
    return seen;
  });
  expect(seen).toEqual({
    prepare: ['server', 'server'],
    privateData: ['server', 'server'],
    screen: ['nothing', 'nothing'],
    wake: ['nothing', 'nothing'],
  });
});
