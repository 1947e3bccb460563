// Runs in: rxe, siw (--all)
// What a queue pair or an address handle has learned of its port must follow that port.
const { execFileSync } = require('node:child_process');
const { openDevice } = require('rdma-verbs');
const { eventually, failure } = require('../helpers/device');
const { DEVICE, driver } = require('../helpers/drivers');
const { start } = require('../helpers/processes');

const [SPARE, PEER, SOURCE, OTHER] = ['moving0', '203.0.113.1', '203.0.113.2', '203.0.113.3'];
const ip = (words) => execFileSync('ip', words.split(' '));
let device, domain, source, inbox;

const indexOf = (address) => device.ports[0].gids.find(({ gid }) => gid === `::ffff:${address}`)?.index;

/** It does not give the event loop a turn, so the device's event has not been delivered when it returns. */
function change(verb, address) {
  ip(`address ${verb} ${address}/32 dev moving`);
  const deadline = Date.now() + 30_000;
  while ((indexOf(address) === undefined) === (verb === 'add')) if (Date.now() > deadline) throw new Error('No change');
}

/** Removes the source address, and adds it again once another has taken its place in the table. */
function moveSource() {
  const before = indexOf(SOURCE);
  change('delete', SOURCE);
  change('add', OTHER);
  change('add', SOURCE);
  expect(indexOf(SOURCE)).not.toBe(before);
}

async function arrivesFrom(sender, receiver, to, length = 8) {
  const receiving = receiver.receive(inbox, { signal: AbortSignal.timeout(10_000) });
  const [received] = await Promise.all([receiving, sender.send(source.slice(0, length), { to })]);
  expect(inbox.buffer.subarray(0, received.byteLength)).toEqual(source.buffer.subarray(0, length));
  return received.sender.gid.replace('::ffff:', '');
}

const datagramsAt = (sourceGid) => domain.createQueuePair({ type: 'ud', sourceGid });

test('a source address that the port never had is a wrong argument', () => {
  const other = openDevice(DEVICE);
  expect(() => other.createProtectionDomain().createQueuePair({ sourceGid: OTHER })).toThrow(
    /sourceGid.* in the table/,
  );
  other.close();
});

// Only a guest can afford a device of its own, and iWARP has neither datagrams nor GIDs.
if (driver.software && !driver.iwarp)
  describe('on a device of its own', () => {
    beforeAll(() => {
      for (const words of ['link add moving type dummy', `address add ${PEER}/25 dev moving`, 'link set moving up'])
        ip(words);
      execFileSync('rdma', ['link', 'add', SPARE, 'type', 'rxe', 'netdev', 'moving']);
    });
    beforeEach(() => {
      device = openDevice(SPARE);
      domain = device.createProtectionDomain();
      [source, inbox] = [domain.allocate(4096), domain.allocate(4096)];
      source.buffer.fill('datagram');
      change('add', SOURCE);
    });
    afterEach(() => {
      for (const address of [SOURCE, OTHER]) if (indexOf(address) !== undefined) change('delete', address);
      device.close();
    });
    afterAll(async () => {
      await start('rdma', ['link', 'delete', SPARE]).done;
      ip('link delete moving');
    });

    test('datagrams follow a source address to its new index, by endpoint and by handle', async () => {
      const [sender, receiver] = [datagramsAt(SOURCE), datagramsAt(PEER)];
      const { endpoint } = receiver;
      const destinations = [endpoint, domain.createAddressHandle(endpoint, { gidIndex: indexOf(SOURCE) })];
      for (const to of destinations) expect(await arrivesFrom(sender, receiver, to)).toBe(SOURCE);
      moveSource();
      for (const to of destinations) expect(await arrivesFrom(sender, receiver, to)).toBe(SOURCE);
    });

    test('a datagram whose chosen source is gone is refused alone, by name, until that is back', async () => {
      const [sender, receiver] = [datagramsAt(SOURCE), datagramsAt(PEER)];
      const to = receiver.endpoint;
      const byIndex = domain.createAddressHandle(to, { gidIndex: indexOf(SOURCE) });
      await arrivesFrom(sender, receiver, to);
      change('delete', SOURCE);
      change('add', OTHER);
      for (const action of [
        () => sender.send([], { to }),
        () => sender.send([], { to: byIndex }),
        () => sender.endpoint,
      ]) {
        expect(await failure(action)).toMatchObject({
          code: 'ERR_RDMA_NO_ROUTE',
          message: expect.stringContaining(`${SOURCE} has been removed`),
        });
      }
      change('add', SOURCE);
      expect(await arrivesFrom(sender, receiver, to)).toBe(SOURCE);
    });

    test('a reply whose source is gone takes another', async () => {
      const [server, client] = [datagramsAt(undefined), datagramsAt(PEER)];
      const asked = server.receive(inbox);
      await client.send([], { to: { ...server.endpoint, gid: SOURCE, gids: [] } });
      const { sender } = await asked;
      expect(await arrivesFrom(server, client, sender)).toBe(SOURCE);
      change('delete', SOURCE);
      expect(await arrivesFrom(server, client, sender)).toBe(PEER);
    });

    test('a queue pair keeps the address that its gidIndex chose', async () => {
      const [a, b] = [
        domain.createQueuePair({ gidIndex: indexOf(SOURCE) }),
        domain.createQueuePair({ sourceGid: PEER }),
      ];
      moveSource();
      expect(a.endpoint.gid).toBe(`::ffff:${SOURCE}`);
      a.connect(b.endpoint);
      b.connect(a.endpoint);
      await Promise.all([b.receive(inbox), a.send(source)]);
      expect(inbox.buffer).toEqual(source.buffer);
    });

    test('a connection whose source address is removed fails, and says so', async () => {
      const [a, b] = [SOURCE, PEER].map((sourceGid) => domain.createQueuePair({ sourceGid }));
      a.connect(b.endpoint, { ackTimeout: 20 });
      b.connect(a.endpoint);
      change('delete', SOURCE);
      expect((await failure(a.send(source))).message).toContain(`source address ${SOURCE} was removed`);
    });

    test('the largest datagram follows the MTU, up and down', async () => {
      const [sender, receiver] = [datagramsAt(SOURCE), datagramsAt(PEER)];
      const to = receiver.endpoint;
      ip('link set moving mtu 9000');
      await arrivesFrom(sender, receiver, to, 4096);
      ip('link set moving mtu 1500');
      const tooLong = () => failure(sender.send(source, { to }));
      await eventually(async () => expect((await tooLong()).message).toMatch(/at most 1024 bytes/));
    });

    test('a neighbour that is not there is named, when connecting and when sending', async () => {
      // A dummy interface takes every neighbour for granted.
      ip('link set moving arp on');
      const absent = { queuePairNumber: 17, gid: '203.0.113.77' };
      const attempts = [
        () => domain.createQueuePair().connect(absent),
        () => datagramsAt(PEER).send([], { to: absent }),
      ];
      for (const attempt of attempts) {
        expect(await failure(attempt)).toMatchObject({
          code: 'ETIMEDOUT',
          message: expect.stringContaining('203.0.113.77 did not answer'),
        });
      }
    });
  });
