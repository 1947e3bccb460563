// Runs in: rxe, siw (--all)
// rdma-core's own programs as peers.
const { execFileSync } = require('node:child_process');
const { setTimeout: delay } = require('node:timers/promises');
const { joinMulticast, listenDatagram, lookupDatagram } = require('rdma-verbs');
const { eventually, nextRequest, useDevice } = require('../helpers/device');
const { ADDRESS, DEVICE, driver, has } = require('../helpers/drivers');
const { start, startCli, startNode } = require('../helpers/processes');

const lab = useDevice();
const succeeded = { status: 0 };

const listed = (program, words, pattern) =>
  eventually(() => expect(execFileSync(program, words).toString()).toMatch(pattern));
const listeningOn = (port) => listed('rdma', ['resource', 'show', 'cm_id'], new RegExp(`LISTEN.*:${port}`));

const PINGS = [[65535, 7102], ...(process.env.RDMA_VERBS_WHOLE ? [[64, 7101]] : [])];

describe.each(PINGS)('rping with %i bytes', (size, port) => {
  const common = ['-a', ADDRESS, '-S', `${size}`, '-V'];

  test('rdma-verbs ping is its client', async () => {
    const server = start('rping', ['-s', '-v', ...common, '-p', `${port}`]);
    await listeningOn(port);
    const client = await startCli('ping', ADDRESS, '-p', `${port}`, '-C', '5', '-S', `${size}`, '--json').done;
    expect(client).toMatchObject(succeeded);
    expect(JSON.parse(client.stdout)).toMatchObject({ device: DEVICE, rounds: 5, sizeBytes: size });
    expect((await server.done).stdout).toMatch('server ping data: rdma-ping-4: ');
  });

  test('rdma-verbs ping is its server', async () => {
    const server = startCli('ping', '--server', '--port', '0');
    const [, picked] = await server.printed(/Listening on .*:(\d+)/);
    const client = await start('rping', ['-c', '-v', '-C', '5', ...common, '-p', picked]).done;
    expect(client).toMatchObject({ ...succeeded, stdout: expect.stringContaining('ping data: rdma-ping-4: ') });
    expect(await server.done).toMatchObject({ ...succeeded, stdout: expect.stringContaining('5 rounds') });
  });
});

if (!driver.iwarp) {
  describe('ibv_rc_pingpong', () => {
    const example = (...words) => startNode(['examples/rc-pingpong.js', '--iterations', '50', ...words]);
    function peer(...words) {
      const { index } = lab.device.ports[0].gids.find(({ gid }) => gid.endsWith(ADDRESS));
      return start('ibv_rc_pingpong', ['-d', DEVICE, '-g', `${index}`, '-n', '50', '-e', ...words]);
    }
    const finished = { ...succeeded, stdout: expect.stringContaining('50 iters') };

    test('the example is its server', async () => {
      const server = example('--port', '0');
      const [, port] = await server.printed(/Listening on port (\d+)/);
      expect(await peer('-p', port, '127.0.0.1').done).toMatchObject(finished);
      // The C program fills its buffer with 0x7b.
      expect(await server.done).toMatchObject({
        ...succeeded,
        stdout: expect.stringMatching(/^204800 bytes.*\n.*0x7b/),
      });
    });

    test('the example is its client', async () => {
      const server = peer('-p', '7103');
      await listed('ss', ['-ltn'], ':7103');
      expect(await example('--port', '7103', '127.0.0.1').done).toMatchObject({
        ...succeeded,
        stdout: expect.stringMatching(/^204800 bytes/),
      });
      expect(await server.done).toMatchObject(finished);
    });
  });
}

if (has('unreliableDatagram', 'multicast')) {
  const UDADDY_PORT = 7174;
  const [COUNT, SIZE] = [5, 100];
  const common = ['-C', `${COUNT}`, '-S', `${SIZE}`];
  const transferred = { ...succeeded, stdout: expect.stringContaining('data transfers complete') };
  const times = (make) => Promise.all(Array.from({ length: COUNT }, make));
  let queuePair, region;
  beforeEach(() => {
    queuePair = lab.domain.createQueuePair({ type: 'ud' });
    region = lab.random(SIZE);
  });
  const receiveAll = () => times(() => queuePair.receive(region));
  // Both programs expect the sender's queue pair number as immediate data.
  const sendAll = (to) => times(() => queuePair.send(region, { to, immediate: queuePair.number }));

  function expectFromOnePeer(messages) {
    const seen = messages.map(({ byteLength, immediate, sender }) => [
      byteLength,
      immediate === sender.queuePairNumber,
    ]);
    expect(seen).toEqual(Array(COUNT).fill([SIZE, true]));
  }

  test('udaddy as the client', async () => {
    const listener = await listenDatagram({ host: ADDRESS, port: UDADDY_PORT });
    const receiving = receiveAll();
    const client = start('udaddy', ['-s', ADDRESS, ...common]);
    (await nextRequest(listener)).accept({ queuePair });
    listener.close();
    const messages = await receiving;
    expectFromOnePeer(messages);
    await sendAll(messages[0].sender);
    expect(await client.done).toMatchObject(transferred);
  });

  test('udaddy as the server', async () => {
    const server = start('udaddy', ['-b', ADDRESS, ...common]);
    await listeningOn(UDADDY_PORT);
    const { address } = await lookupDatagram({ host: ADDRESS, port: UDADDY_PORT });
    const [messages] = await Promise.all([receiveAll(), sendAll(address)]);
    expectFromOnePeer(messages);
    expect(await server.done).toMatchObject(transferred);
  });

  test('mckey as the sender', async () => {
    await joinMulticast({ group: '239.255.7.1', queuePair });
    // It leaves without waiting for its sends. On one CPU they go out only if posting outlasts its time slice.
    const [messages, sender] = await Promise.all([
      receiveAll(),
      start('mckey', ['-m', '239.255.7.1', '-b', ADDRESS, '-s', '-C', '4000', '-S', `${SIZE}`]).done,
    ]);
    expectFromOnePeer(messages);
    expect(sender).toMatchObject(transferred);
  });

  test('mckey as the receiver', async () => {
    const { addressHandle } = await joinMulticast({ group: '239.255.7.2', queuePair, sendOnly: true });
    const receiver = start('stdbuf', ['-oL', 'mckey', '-m', '239.255.7.2', '-b', ADDRESS, ...common]);
    await receiver.printed(/joined/);
    await delay(1000);
    await sendAll(addressHandle);
    expect(await receiver.done).toMatchObject(transferred);
  });
}
