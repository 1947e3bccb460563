// Runs in: unit
// A machine with no device. The lab's own helpers need none either, but ask for the variables.
Object.assign(process.env, { RDMA_VERBS_DEVICE: 'rxe0', RDMA_VERBS_ADDRESS: '127.0.0.1' });
const net = require('rdma-verbs/net');
const { describePairings, freshPort, listenTo } = require('../helpers/rollout');
const { next, useSockets } = require('../helpers/sockets');

const lab = useSockets(net);

describePairings(lab, 'noDevice', { host: '127.0.0.1' });

test('an auto server says why it takes only TCP', async () => {
  const fallbacks = listenTo(lab, 'rdma-verbs:fallback');
  const server = await lab.serve({ transport: 'auto' });
  expect(server.rdmaAddress()).toBe(null);
  expect(fallbacks).toMatchObject([{ side: 'server', error: { code: expect.stringMatching(/^ERR_RDMA_NO_/) } }]);
});

test('when neither works, the error has both causes', async () => {
  const where = { host: '127.0.0.1', port: freshPort() };
  const error = await next(net.connect({ ...where, transport: ' Auto' }), 'error');
  expect(error).toMatchObject({ code: 'ECONNREFUSED', address: where.host, port: where.port });
  expect(error.message).toContain(`(by TCP). By RDMA: ${error.cause.message}`);
});

test.each(['tcp', 'auto'])('%s refuses what plain TCP would bypass', async (transport) => {
  const bypass = /Plain TCP would bypass/;
  for (const make of [
    () => net.connect({ port: 1, transport, handshake: '' }),
    () => net.connect({ serviceId: 1, transport }),
    () => net.createServer({ transport, handshake() {} }),
    () => new net.Agent({ transport, handshake: 'a' }),
    () => new net.HttpsAgent({ transport, handshake: 'a' }),
    () => net.connector({ transport, handshake: 'a' }),
  ]) {
    expect(make).toThrow(bypass);
  }
  await expect(net.connectGroup({ port: 1, channels: 1, transport })).rejects.toThrow(bypass);
  await expect(net.createServer({ transport }).connectGroup({ port: 1, channels: 1 })).rejects.toThrow(bypass);
});
