// The least that times a read, for telling the cost of `rdma-verbs bench` from the library's.
// `node read-peer.js server|client HOST PORT BUSY_POLL`: the client prints its median in microseconds.
const { connect, listen, openDevice, RemoteMemory } = require('../..');
const { median } = require('./programs');

const [WARM_UP, TIMED] = [12_000, 4000];
const [role, host, port, busyPoll] = process.argv.slice(2);

async function server() {
  const listener = await listen({ host, port });
  const { value: request } = await listener[Symbol.asyncIterator]().next();
  const protectionDomain = request.device.createProtectionDomain();
  const privateData = protectionDomain.allocate(64, { remoteRead: true }).remote().toBytes();
  await request.accept({ protectionDomain, privateData });
  listener.close();
}

async function client() {
  const completionQueue = openDevice().createCompletionQueue({ mode: 'manual', busyPoll: Number(busyPoll) });
  const connection = await connect({ host, port, completionQueue });
  const [local, remote] = [
    connection.protectionDomain.allocate(64),
    RemoteMemory.fromBytes(connection.peerPrivateData),
  ];
  const { batch } = connection.queuePair;
  const times = new Float64Array(WARM_UP + TIMED);
  for (let index = 0; index < times.length; index++) {
    const start = performance.now();
    batch.read(0, local, 0, 64, remote);
    batch.post();
    let done;
    while ((done = completionQueue.poll()).count === 0) await completionQueue.ready();
    times[index] = performance.now() - start;
    if (!done.ok(0)) throw done.error(0);
  }
  connection.close();
  console.log(median(times.subarray(WARM_UP)) * 1000);
}

void (role === 'server' ? server() : client());
