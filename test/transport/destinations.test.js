// Runs in: simulated
// A host, a port and a family mean the same on both transports, and in every layer.
const { once } = require('node:events');
const net = require('rdma-verbs/net');
const rpc = require('rdma-verbs/rpc');
const valkey = require('rdma-verbs/valkey');
const { ADDRESS } = require('../helpers/drivers');
const { useRpc } = require('../rpc/peers');
const { useSockets } = require('../helpers/sockets');
const { useMockValkey } = require('../valkey/mock-server');

const lab = useSockets(net);
const calls = useRpc({ host: ADDRESS });
const mock = useMockValkey();

const connected = (socket) => once(lab.own(socket), 'connect').then(() => socket.remoteAddress);

/** Each gives the port of a server, and a function that connects and gives the server's address. */
const LAYERS = {
  async sockets(transport) {
    const { port } = (await lab.serve({ transport })).address();
    return [port, async (where) => connected(net.connect({ transport, ...where }))];
  },
  async calls(transport) {
    const { port } = (await calls.listen({ transport })).address();
    return [port, async (where) => calls.keep(await rpc.connect({ transport, ...where })).remoteAddress];
  },
  async valkey() {
    const dial = async (where) => (await Promise.all([connected(valkey.connect(where)), mock.accept()]))[0];
    return [mock.address.port, dial];
  },
};

describe.each([
  ...['rdma', 'tcp', 'auto'].flatMap((transport) => [
    ['sockets', transport],
    ['calls', transport],
  ]),
  ['valkey', 'rdma'],
])('%s over %s', (layer, transport) => {
  test.each([
    ['a host with spaces', (port) => ({ host: ` ${ADDRESS} `, port })],
    ['a host in brackets', (port) => ({ host: `[${ADDRESS}]`, port })],
    ['a name in capitals', (port) => ({ host: 'LocalHost', family: 4, port })],
    ['a family by name', (port) => ({ host: 'localhost', family: ' ipv4', port })],
    ['a port as text', (port) => ({ host: ADDRESS, port: ` ${port} ` })],
    ['a port in hexadecimal', (port) => ({ host: ADDRESS, port: `0X${port.toString(16)}` })],
    ['a local address by name', (port) => ({ host: ADDRESS, localAddress: ' localhost', port })],
  ])('take %s', async (_, whereFor) => {
    const [port, dial] = await LAYERS[layer](transport);
    expect(await dial(whereFor(port))).toBe(ADDRESS);
  });

  test.each([
    ['port 0', { port: 0 }, /port to be from 1 to 65535/],
    ['port 65536', { port: 65_536 }, /port to be .*65535/],
    ['family 5', { family: 5 }, /family to be 4, 6 or 0/],
    ['a blank host', { host: ' ' }, /host to be a non-empty string/],
  ])('refuse %s', async (_, wrong, message) => {
    const [port, dial] = await LAYERS[layer](transport);
    await expect(dial({ host: ADDRESS, port, ...wrong })).rejects.toThrow(message);
  });
});

test("Valkey's refusal says what a cluster needs", async () => {
  const [error] = await once(valkey.connect({ host: ADDRESS, port: 9 }), 'error');
  expect(error).toMatchObject({ code: 'ECONNREFUSED', message: expect.stringMatching(/Cluster.*rdma-port.*natMap/) });
});
