// Runs in: stand-in
// A LID-routed port, which no software driver has. The stand-in's LID is 7, and its P_Keys are 0xffff, 0x0010 and 0x8001.
const { onStandIn } = require('../stand-in/scenario');

const onInfiniband = (scenario, values) => onStandIn(scenario, values, { STAND_IN_PROFILE: 'mlx5-infiniband' });

const PATH = {
  sourceGid: 'fe80::200:0:0:1',
  destinationGid: 'fe80::9',
  sourceLid: 7,
  destinationLid: 21,
  pkey: 0x8010,
  serviceLevel: 3,
  trafficClass: 8,
  flowLabel: 5,
  hopLimit: 0,
  mtuBytes: 2048,
  rateGigabitsPerSecond: 40,
  packetLifetimeMilliseconds: 1,
};

const connectedWith = (endpoint, options) =>
  onInfiniband(
    async ({ domain }, { endpoint, options }) => {
      const queuePair = domain.createQueuePair();
      queuePair.connect({ ...domain.createQueuePair().endpoint, ...endpoint }, options);
      return queuePair.query();
    },
    { endpoint, options },
  );

test('a peer in the same subnet is reached by LID, with no route header', async () => {
  const attributes = await connectedWith({ lid: 12 }, { serviceLevel: 2 });
  expect(attributes).toMatchObject({ state: 'readyToSend', pkeyIndex: 0, address: { lid: 12, serviceLevel: 2 } });
  expect(attributes.address.gid).toBeUndefined();
});

test('a peer in another subnet gets a route header', async () => {
  const gid = 'fec0::9';
  const { address } = await connectedWith({ gid, gids: [{ gid, type: 'infiniband' }] });
  expect(address).toMatchObject({ gid, gidIndex: 0 });
});

test('a path sets the LID, service level, rate, MTU and partition', async () => {
  const attributes = await connectedWith({}, { path: PATH });
  const address = { lid: 21, serviceLevel: 3, rateGigabitsPerSecond: 40 };
  expect(attributes).toMatchObject({ pkeyIndex: 1, mtuBytes: 2048, address });
  expect(attributes.address.gid).toBeUndefined();
});

test('a path through routers adds the route header', async () => {
  const { address } = await connectedWith({}, { path: { ...PATH, destinationGid: 'fec0::9', hopLimit: 4 } });
  expect(address).toMatchObject({ lid: 21, gid: 'fec0::9', hopLimit: 4, trafficClass: 8, flowLabel: 5 });
});

test('a queue pair takes its partition with either membership bit, and keeps it when it connects', async () => {
  const indexes = await onInfiniband(async ({ pair }) =>
    [0x7fff, 0x8010, ' 0X0010 ', 1].map((pkey) => pair({ pkey })[0].query().pkeyIndex),
  );
  expect(indexes).toEqual([0, 1, 1, 2]);
});

test('a foreign partition and a peer without a LID are named, and leave the queue pair as it was', async () => {
  const { settled, state } = await onInfiniband(
    async ({ domain, outcomes }, { path }) => {
      const queuePair = domain.createQueuePair();
      const attempts = [
        async () => domain.createQueuePair({ pkey: 0x22 }),
        async () => queuePair.connect(queuePair.endpoint, { path: { ...path, pkey: 0x22 } }),
        async () => queuePair.connect({ ...queuePair.endpoint, lid: 0 }),
      ];
      return { settled: await outcomes(attempts.map((attempt) => attempt())), state: queuePair.query().state };
    },
    { path: PATH },
  );
  const noRoute = (part) => ({ code: 'ERR_RDMA_NO_ROUTE', message: expect.stringContaining(part) });
  const foreign = noRoute('not in partition 0x0022: it has 0xffff, 0x0010, 0x8001');
  expect({ settled, state }).toEqual({ settled: [foreign, foreign, noRoute('no LID')], state: 'init' });
});
