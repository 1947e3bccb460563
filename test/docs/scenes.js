// Runs one of the manual's fragments: `node scenes.js 'PAGE INDEX' FILE`. Its scene gives it the names that it uses without
// introducing them, plays the other side, and checks what it did.
const assert = require('node:assert/strict');
const { once } = require('node:events');
const { readFileSync, writeFileSync } = require('node:fs');
const { buffer } = require('node:stream/consumers');
const verbs = require('rdma-verbs');
const { createEngine } = require('rdma-verbs/mooncake');
const net = require('rdma-verbs/net');
const rpc = require('rdma-verbs/rpc');
const { until } = require('../rpc/peers');

const [host, port] = [process.env.RDMA_VERBS_ADDRESS, 7471];
const LOCAL = '127.0.0.1';
const give = (names) => Object.assign(globalThis, names);

/** `endpoint` is that of `peer`, whose memory is `far`. `region` is full of ones. */
function withVerbs(type = 'rc') {
  const device = verbs.openDevice();
  const domain = device.createProtectionDomain();
  const region = domain.allocate(4096);
  const far = domain.allocate(4096, { remoteRead: true, remoteWrite: true, remoteAtomic: true });
  const peer = domain.createQueuePair({ type });
  region.buffer.fill(1);
  give({ device, domain, region, remote: far.remote(), endpoint: peer.endpoint });
  return { device, domain, region, far, peer };
}

/** The peer connects to the queue pair that the fragment makes. */
function answering({ domain, peer }, onMade) {
  const create = domain.createQueuePair.bind(domain);
  domain.createQueuePair = (options) => {
    const queuePair = create(options);
    peer.connect(queuePair.endpoint);
    onMade?.(queuePair);
    return queuePair;
  };
}

function connected() {
  const world = withVerbs();
  const queuePair = world.domain.createQueuePair();
  queuePair.connect(world.peer.endpoint);
  world.peer.connect(queuePair.endpoint);
  give({ queuePair });
  return world;
}

const expectOnes = ({ far }, start, end) => assert.ok(far.buffer.subarray(start, end).every((byte) => byte === 1));

/** For a fragment of which nothing shows but that it ends without an error. */
const after = (prepare) => async (run) => {
  await prepare();
  await run();
};

/** Each gets a function that starts the fragment, and resolves when that has reached its end. */
const SCENES = {
  'connections 1': async (run) => {
    const { peer, far, region } = withVerbs('ud');
    give({ region: region.slice(0, 100) });
    const listener = await verbs.listenDatagram({ port });
    const [received, running] = [peer.receive(far), run()];
    const { value: request } = await listener[Symbol.asyncIterator]().next();
    request.accept({ queuePair: peer });
    listener.close();
    assert.equal((await Promise.race([received, running])).byteLength, 100);
    await Promise.race([running, until(() => verbs.lookupDatagram({ host, port }).then(Boolean, () => false))]);
  },
  'fabric 2': after(withVerbs),
  'features 1': async (run) => {
    const privateData = verbs.packFeatures(await verbs.probe(withVerbs().device));
    const requests = (await verbs.listen({ port }))[Symbol.asyncIterator]();
    await Promise.all([run(), requests.next().then(({ value }) => value.accept({ privateData }))]);
  },
  'from-c 1': after(() => give({ queuePair: withVerbs().peer })),
  'installing 0': (run) => run(),
  'mooncake 0': async (run) => {
    const [worker, inbox] = [await createEngine({ host: LOCAL }), await rpc.allocate(4096)];
    await worker.expose(inbox, { write: true });
    process.argv.splice(2, 2, LOCAL, worker.name);
    const [notified, running] = [once(worker, 'notify'), run()];
    const [{ name, message }] = await notified;
    const [gateway, [length, address]] = [await worker.open(name), message.split(' ')];
    await gateway.write(Buffer.from(inbox.buffer.toString('utf8', 0, Number(length)).toUpperCase()), address);
    await Promise.all([gateway.notify('worker', 'done').catch(() => {}), running]);
  },
  'mooncake 1': async (run) => {
    const [worker, own] = [await createEngine({ host: LOCAL }), await createEngine({ host: LOCAL })];
    const [pool, memory] = [await rpc.allocate(2 ** 16), await rpc.allocate(8192)];
    await worker.expose(pool, { read: true, write: true });
    memory.buffer.fill(1);
    give({ memory, engine: { open: () => own.open(worker.name) } });
    await Promise.all([run(), once(worker, 'notify')]);
    expectOnes({ far: pool }, 0, 4096);
  },
  'mooncake 2': after(() => give({ host: LOCAL })),
  'rpc 1': async (run) => {
    writeFileSync('trained', Buffer.alloc(1_000_000, 'weights'));
    await run();
    assert.ok(readFileSync('copy').equals(readFileSync('trained')));
  },
  'rpc 2': after(() => rpc.listen({ port, methods: { get: () => 'red' } })),
  'rpc 3': after(() => rpc.listen({ port })),
  'rpc 4': after(() => give({ host: 'localhost' })),
  'rpc 5': (run) => run(),
  'sockets 1': async (run) => {
    const accepted = once(net.createServer().listen(port), 'connection');
    await run();
    await buffer((await accepted)[0].end('hello'));
  },
  'sockets 2': async (run) => {
    const accepted = once(net.createServer({ handshake: 'welcome' }).listen(port), 'connection');
    give({ token: Buffer.from('secret') });
    await run();
    const [socket] = await accepted;
    assert.equal(String(socket.peerHandshake), 'secret');
    await buffer(socket.resume().end()).catch(() => {});
  },
  'sockets 3': (run) => run(),
  'sockets 4': async (run) => {
    const equal = net.createServer().listen(port + 1);
    const [group] = await Promise.all([equal.connectGroup({ host, port, id: 'node-1+node-2', channels: 8 }), run()]);
    assert.equal(group.channels.length, 8);
  },
  'verbs 1': (run) => run(),
  'verbs 2': after(withVerbs),
  'verbs 3': after(() => [withVerbs(), writeFileSync('model.bin', 'weights')]),
  'verbs 4': after(withVerbs),
  'verbs 5': async (run) => {
    const world = connected();
    const { peer, far } = world;
    const echoing = peer.receive(far.slice(100)).then(() => peer.send(far.slice(100, 105)));
    await Promise.all([run(), echoing]);
    expectOnes(world, 0, 5);
  },
  'verbs 6': async (run) => {
    const world = connected();
    await run();
    expectOnes(world, 40 * 64, 42 * 64);
  },
  'verbs 7': async (run) => {
    const world = withVerbs();
    answering(world);
    await run();
    expectOnes(world, 0, 2048);
  },
  'verbs 8': async (run) => {
    const world = withVerbs();
    answering(world, (queuePair) => {
      queuePair.connect(world.peer.endpoint);
      void world.peer.send(world.far);
    });
    await run();
  },
  'verbs 9': async (run) => {
    const { peer, far } = withVerbs('ud');
    const echoing = peer.receive(far).then(async ({ sender }) => {
      await new Promise(setImmediate);
      await Promise.all([peer.receive(far), peer.send(far.slice(0, 100), { to: sender })]);
    });
    await Promise.all([run(), echoing]);
  },
  'verbs 10': after(connected),
};

module.exports = { SCENES };

if (require.main === module) {
  const [name, file] = process.argv.slice(2);
  give({ host, port });
  void SCENES[name](() => import(file)).then(() => process.exit());
}
