// Runs in: simulated, siw, rxe (--all)
const { once } = require('node:events');
const { text } = require('node:stream/consumers');
const net = require('rdma-verbs/net');
const { ADDRESS: host, driver } = require('../helpers/drivers');
const { describePairings, freshPort, listenTo, PATIENT } = require('../helpers/rollout');
const { useSockets } = require('../helpers/sockets');

const lab = useSockets(net);

describe('on one port', () => describePairings(lab, driver.iwarp ? 'iwarp' : 'apart', { host }));

if (driver.iwarp || driver.standIn) {
  describe('with an rdmaPort', () => describePairings(lab, 'apart', { host, separatePorts: true }));
}

test.each([
  ['without', false],
  ['with', true],
])('an auto server with no host, %s an rdmaPort', async (_, separate) => {
  const fallbacks = listenTo(lab, 'rdma-verbs:fallback');
  const [port, rdmaPort] = [freshPort(), separate ? freshPort() : undefined];
  const server = net.createServer({ transport: 'auto' }, (socket) => socket.end(socket.transport));
  lab.later(() => server.close());
  await once(server.listen({ port, rdmaPort }), 'listening');
  const usesRdma = separate || !driver.iwarp;
  expect([server.address().port, server.rdmaAddress()?.port]).toEqual([
    port,
    usesRdma ? (rdmaPort ?? port) : undefined,
  ]);
  expect(fallbacks.map(({ error }) => error.message)).toEqual(usesRdma ? [] : [expect.stringMatching(/rdmaPort/)]);
  expect(await text(net.connect({ host, port, rdmaPort, transport: 'auto', ...PATIENT }))).toBe(
    usesRdma ? 'rdma' : 'tcp',
  );
});
