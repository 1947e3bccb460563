// Runs in: simulated
// The two ways to let go of an object without calling `close`: `unref`, and `using`.
const { once } = require('node:events');
const { ADDRESS: host } = require('../helpers/drivers');
const { startScript } = require('../helpers/processes');
const { codeOf, useRpc } = require('../rpc/peers');

/** Leaves one object waiting, and says whether the process lives to see a timer that does not hold it. */
async function leaveWaiting(require, { kind, host, methods }) {
  const domain = require('rdma-verbs').openDevice().createProtectionDomain();
  const waiters = {
    'completion queue'() {
      const completionQueue = domain.device.createCompletionQueue();
      domain.createQueuePair({ completionQueue }).receive(domain.allocate(8));
      return completionQueue;
    },
    'shared receive queue'() {
      const sharedReceiveQueue = domain.createSharedReceiveQueue();
      globalThis.kept = domain.createQueuePair({ sharedReceiveQueue });
      sharedReceiveQueue.receive(domain.allocate(8));
      return sharedReceiveQueue;
    },
    async 'socket server'() {
      const server = require('rdma-verbs/net').createServer().listen(0, host);
      await require('node:events').once(server, 'listening');
      return server;
    },
  };
  const waiter = await waiters[kind]();
  for (const method of methods) waiter[method]();
  setTimeout(() => process.exit(7), methods.at(-1) === 'ref' ? 200 : 30_000).unref();
}

describe.each(['completion queue', 'shared receive queue', 'socket server'])('a %s that waits', (kind) => {
  test.each([
    ['lets the process end after unref', ['unref'], 0],
    ['holds it again after ref', ['unref', 'ref'], 7],
  ])('%s', async (_, methods, status) => {
    expect(await startScript(leaveWaiting, { kind, host, methods }).done).toMatchObject({ status, stderr: '' });
  });
});

describe.each(['dispose', 'asyncDispose'])('Symbol.%s', (name) => {
  const lab = useRpc({ host });

  test('closes memory', async () => {
    const memory = await lab.zeros(8);
    await memory[Symbol[name]]();
    expect(memory.closed).toBe(true);
  });

  test('closes a peer, and its server hears of it', async () => {
    const { client, served } = await lab.pair();
    await Promise.all([once(served, 'close'), client[Symbol[name]]()]);
    expect(await codeOf(client.call('echo'))).toBe('ERR_RDMA_CLOSED');
  });
});

describe('await using', () => {
  const lab = useRpc({ host });

  test('revokes a lease', async () => {
    const { client, served } = await lab.pair();
    const [target, source] = [await lab.zeros(8), await lab.random(8)];
    const lease = await served.lend(target, { write: true });
    await lease[Symbol.asyncDispose]();
    expect(await codeOf(client.write(source, lease.token))).toBe('ERR_RDMA_LEASE_ENDED');
    expect(target.buffer).toEqual(Buffer.alloc(8));
  });

  test('closes a server', async () => {
    const server = await lab.listen();
    const { port } = server.address();
    await server[Symbol.asyncDispose]();
    expect(await codeOf(lab.connect(server, { port }))).toBe('ECONNREFUSED');
  });
});
