// Runs in: simulated
// Failures of rdma_cm and of the device that no software driver can be made to show.
const { once } = require('node:events');
const { connect, joinMulticast, listen } = require('rdma-verbs');
const { addon } = require('../../dist/binding');
const { standIn } = require('../stand-in/control');
const { eventually, failure, nextRequest, useDevice } = require('../helpers/device');
const { ADDRESS } = require('../helpers/drivers');

const lab = useDevice();
const opened = [];
const keep = (...closables) => (opened.push(...closables), closables);
afterEach(() => {
  standIn.restore();
  jest.restoreAllMocks();
  opened.splice(0).forEach((closable) => closable.close());
});

async function serve() {
  const [listener] = keep(await listen({ host: ADDRESS }));
  const stopping = new AbortController();
  keep({ close: () => stopping.abort() });
  (async () => {
    for await (const request of listener) request.accept({ signal: stopping.signal }).then(keep, () => {});
  })();
  return { host: ADDRESS, port: listener.address().port };
}

test.each([
  ['rdma_create_id', 'EACCES', 'EACCES', 'process.setuid()'],
  ['rdma_resolve_addr', 'ENODEV', 'ERR_RDMA_NO_ROUTE', ADDRESS],
  ['address', 'ETIMEDOUT', 'ETIMEDOUT', `Finding ${ADDRESS}`],
  ['rdma_resolve_route', 'ENETUNREACH', 'ERR_RDMA_NO_ROUTE', ADDRESS],
  ['route', 'EHOSTUNREACH', 'ERR_RDMA_NO_ROUTE', ADDRESS],
  ['rdma_connect', 'ECONNREFUSED', 'ECONNREFUSED', 'Nobody is listening'],
  ['rdma_connect', 'EHOSTUNREACH', 'ETIMEDOUT', 'Connecting to'],
  ['rdma_connect', 'ENETUNREACH', 'ERR_RDMA_NO_ROUTE', ADDRESS],
  ['rdma_connect', 'EADDRINUSE', 'EADDRINUSE', 'localPort'],
  ['rdma_connect', 'EIO', 'EIO', `The peer was ${ADDRESS}`],
  ['rdma_establish', 'EINVAL', 'ECONNRESET', 'during the handshake'],
  ['rdma_accept', 'EINVAL', 'ERR_RDMA_REJECTED', 'rejected the request'],
])('%s failing with %s gives %s, leaves nothing behind, and the next try works', async (step, errno, code, advice) => {
  const to = await serve();
  const held = () => ['identifiers', 'queuePairs', 'domains'].map((kind) => standIn.counts()[kind]);
  // The last test's connection may still be closing.
  await eventually(() => expect(standIn.counts()).toMatchObject({ identifiers: 1, queuePairs: 0 }), 5000);
  const before = held();
  standIn.failCall(step, errno);
  expect(await failure(connect(to))).toMatchObject({ code, message: expect.stringContaining(advice) });
  await eventually(() => expect(held()).toEqual(before), 5000);
  expect(keep(await connect(to))[0].remoteAddress.port).toBe(to.port);
});

test('a listener that cannot take a request refuses it, warns, and goes on', async () => {
  const to = await serve();
  const warning = jest.spyOn(process, 'emitWarning').mockImplementation(() => {});
  const failOnce = () => {
    throw new Error('EIO');
  };
  const prepare = () => void jest.spyOn(addon(), 'openDevice').mockImplementationOnce(failOnce);
  expect((await failure(connect({ ...to, prepare }))).code).toBe('ERR_RDMA_REJECTED');
  expect(warning).toHaveBeenCalledWith(expect.stringContaining('EIO'), 'RdmaWarning');
  expect(keep(await connect(to))[0].remoteAddress.port).toBe(to.port);
});

describe.each(['ibv_alloc_pd', 'ibv_create_cq', 'ibv_create_qp'])('when %s fails in accept', (step) => {
  async function failToAccept() {
    const [listener] = keep(await listen({ host: ADDRESS }));
    const connecting = connect({ host: ADDRESS, port: listener.address().port, timeout: 10_000 });
    const request = await nextRequest(listener);
    standIn.failCall(step, 'ENOSPC');
    expect((await failure(request.accept())).code).toBe('ENOSPC');
    return { request, connecting };
  }

  test('the client is refused, and does not wait for its timeout', async () => {
    expect((await failure((await failToAccept()).connecting)).code).toBe('ERR_RDMA_REJECTED');
  });

  test('the request can be accepted again at once', async () => {
    const { request, connecting } = await failToAccept();
    const [server, client] = keep(...(await Promise.all([request.accept(), connecting])));
    expect(server.remoteAddress).toEqual(client.localAddress);
  });
});

test('when the confirmation is lost, the event for the first message stands in for it', async () => {
  const [listener] = keep(await listen({ host: ADDRESS }));
  const [source, inbox] = [lab.random(8), lab.target(8)];
  let receiving;
  const prepare = ({ queuePair }) => void (receiving = queuePair.receive(inbox));
  standIn.lose('confirmation');
  const accepting = nextRequest(listener).then((request) => request.accept({ protectionDomain: lab.domain, prepare }));
  const [client] = keep(await connect({ host: ADDRESS, port: listener.address().port, protectionDomain: lab.domain }));
  await client.queuePair.send(source);
  standIn.raise('established', standIn.peerOf(client.queuePair));
  keep(await accepting);
  await receiving;
  expect(inbox.buffer).toEqual(source.buffer);
});

test('a group that the fabric refuses is named', async () => {
  const queuePair = lab.domain.createQueuePair({ type: 'ud' });
  standIn.failCall('membership', 'EINVAL');
  expect(await failure(joinMulticast({ group: '239.255.7.7', queuePair }))).toMatchObject({
    code: 'EINVAL',
    message: expect.stringMatching(/group 239\.255\.7\.7.*subnet manager/),
  });
});

test.each(['lidChange', 'pkeyChange', 'subnetManagerChange', 'clientReregister', 'gidChange'])(
  "the device announces %s with the port's number",
  async (event) => {
    const heard = once(lab.device, event);
    standIn.raise(event);
    expect(await heard).toEqual([1]);
  },
);

test('a shared receive queue that the device gives up rejects its receives, and closes its queue pairs', async () => {
  const sharedReceiveQueue = lab.domain.createSharedReceiveQueue();
  const [, receiver] = await lab.pair({}, { sharedReceiveQueue });
  const pending = failure(sharedReceiveQueue.receive(lab.target(8)));
  const failed = once(sharedReceiveQueue, 'failure');
  standIn.raise('sharedQueueError', receiver);
  const lost = { code: 'ERR_RDMA_DEVICE_LOST' };
  expect([await pending, ...(await failed), receiver.closed]).toMatchObject([lost, lost, true]);
});

test('a shared receive that the driver refuses is rejected, and the others still take messages', async () => {
  const sharedReceiveQueue = lab.domain.createSharedReceiveQueue();
  const [sender] = await lab.pair({}, { sharedReceiveQueue });
  const [source, inbox] = [lab.random(8), lab.target(8)];
  standIn.refusePost(1);
  const [taken, refused] = [sharedReceiveQueue.receive(inbox), sharedReceiveQueue.receive(inbox)];
  expect((await failure(refused)).status).toBe('refused');
  await Promise.all([taken, sender.send(source)]);
  expect(inbox.buffer).toEqual(source.buffer);
});

test('a completion queue that is resized keeps its completions', async () => {
  const completionQueue = lab.device.createCompletionQueue({ depth: 128, mode: 'manual' });
  const [{ batch }] = await lab.pair({ completionQueue }, {});
  batch.write(1, lab.random(8), 0, 8, lab.target(8).remote(), 0);
  batch.post();
  completionQueue.resize(512);
  const done = completionQueue.poll();
  expect([completionQueue.depth, done.count, done.id(0)]).toEqual([512, 1, 1]);
});
