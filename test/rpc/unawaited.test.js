// Runs in: simulated
const { ADDRESS: host } = require('../helpers/drivers');
const { startScript } = require('../helpers/processes');

/** Starts work that nobody awaits at each moment of a peer's leaving, and prints the rejections that would end it. */
async function leaveWork(require, { host, transport }) {
  const { once } = require('node:events');
  const { allocate, connect, listen } = require('rdma-verbs/rpc');
  const unhandled = [];
  process.on('unhandledRejection', (error) => unhandled.push(error.code ?? error.name));
  const memory = await allocate(100);
  const server = await listen({ host, transport, methods: { hang: (_, { signal }) => once(signal, 'abort') } });
  const client = await connect({ host, transport, port: server.address().port });
  const [served] = server.peers;
  const lease = await served.lend(memory, { read: true });
  const startWork = () => {
    client.call('hang');
    client.lend(memory, { read: true });
    client.read(memory, lease.token);
  };

  await lease.revoke();
  startWork();
  await client.call('missing').catch(() => {});
  const closing = server.close();
  startWork();
  await client.call('missing').catch(() => {});
  served.close();
  startWork();
  await once(client, 'close');
  startWork();
  // A mistake of the program's own is no consequence of the leaving.
  client.call(7);
  await closing;
  setImmediate(() => console.log(JSON.stringify(unhandled)));
}

test.each(['rdma', 'tcp'])(
  'work that nobody awaits does not end the process when a peer on %s leaves',
  async (transport) => {
    const { stdout, stderr } = await startScript(leaveWork, { host, transport }).done;
    expect([stderr, JSON.parse(stdout)]).toEqual(['', ['TypeError']]);
  },
);
