// Runs in: rxe, siw (--all)
const { execFileSync } = require('node:child_process');
const { once } = require('node:events');
const { connect, listen, listDevices, openDevice, RemoteMemory } = require('rdma-verbs');
const { eventually, failure, nextRequest } = require('../helpers/device');
const { ADDRESS, driver } = require('../helpers/drivers');
const { start, startCli, startScript } = require('../helpers/processes');

test('when the peer is killed every promise settles, and the process connects again', async () => {
  const listener = await listen({ host: ADDRESS });
  const to = { host: ADDRESS, port: listener.address().port };
  const peer = startScript((require, to) => {
    let region;
    return require('rdma-verbs').connect({
      ...to,
      prepare: ({ protectionDomain }) => (region = protectionDomain.allocate(4096, { remoteRead: true })),
      privateData: () => region.remote().toBytes(),
    });
  }, to);
  const connection = await (await nextRequest(listener)).accept();
  const { queuePair, protectionDomain, peerPrivateData } = connection;
  const [local, remote] = [protectionDomain.allocate(4096), RemoteMemory.fromBytes(peerPrivateData)];
  await queuePair.read(local, remote);
  const readForEver = async () => {
    for (;;) await queuePair.read(local, remote);
  };
  const errors = Promise.all([readForEver, readForEver, queuePair.receive(local)].map(failure));
  const closed = once(connection, 'close');
  peer.child.kill('SIGKILL');
  await Promise.all([closed, peer.done]);
  for (const { code } of await errors) expect(['ECONNRESET', 'ERR_RDMA_COMPLETION', 'ERR_RDMA_CLOSED']).toContain(code);

  const ends = await Promise.all([connect(to), nextRequest(listener).then((request) => request.accept())]);
  await Promise.all([ends[1].queuePair.receive(), ends[0].queuePair.send([])]);
  for (const closable of [...ends, listener]) closable.close();
});

// These add and remove a device, which only a guest can afford. Loss on a real link is tested between two guests.
if (driver.software) {
  const ip = (words) => execFileSync('ip', words.split(' '));
  const [SPARE, SPARE_ADDRESS] = ['spare0', '203.0.113.129'];
  beforeEach(() => {
    for (const words of ['link add spare type dummy', `address add ${SPARE_ADDRESS}/25 dev spare`, 'link set spare up'])
      ip(words);
    execFileSync('rdma', ['link', 'add', SPARE, 'type', driver.iwarp ? 'siw' : 'rxe', 'netdev', 'spare']);
  });
  const removeSpare = async () => {
    await start('rdma', ['link', 'delete', SPARE]).done;
    expect(listDevices().map(({ name }) => name)).not.toContain(SPARE);
  };
  afterEach(async () => {
    await removeSpare();
    ip('link delete spare');
  });

  test('port and GID changes are events, doctor sees a port that is down, and closing frees the device', async () => {
    const device = openDevice(SPARE);
    try {
      const events = [];
      for (const name of ['portDown', 'portActive', 'gidChange'])
        device.on(name, (port) => events.push(`${name} ${port}`));
      ip('link set spare down');
      await eventually(() => expect(events).toContain('portDown 1'));
      const { status, stdout } = await startCli('doctor', '--device', SPARE).done;
      expect([status, stdout]).toEqual([
        1,
        expect.stringMatching(/failed +port +Port 1 of spare0 is down.*ip link set/),
      ]);
      ip('link set spare up');
      await eventually(() => expect(events).toContain('portActive 1'));
      if (driver.iwarp) return;
      events.length = 0;
      ip('address add 203.0.113.130/25 dev spare');
      await eventually(() => expect(events).toContain('gidChange 1'));
      await eventually(() => expect(device.ports[0].gids.map(({ gid }) => gid)).toContain('::ffff:203.0.113.130'));
    } finally {
      device.close();
    }
  });

  test("removing a device ends its connections and listeners by rdma_cm's event", async () => {
    const user = startScript(async (require, host) => {
      const { connect, listen } = require('rdma-verbs');
      const listener = await listen({ host });
      const serving = (async () => {
        for await (const request of listener) await request.accept();
      })();
      const { queuePair } = await connect({ host, port: listener.address().port });
      console.log('connected');
      console.log((await Promise.allSettled([serving, queuePair.receive()])).map(({ reason }) => reason.code).join());
    }, SPARE_ADDRESS);
    await user.printed(/connected/);
    await removeSpare();
    expect(await user.done).toMatchObject({
      status: 0,
      stdout: expect.stringMatching(/ERR_RDMA_DEVICE_LOST,(ERR_RDMA_DEVICE_LOST|ECONNRESET)/),
    });
  });
}
