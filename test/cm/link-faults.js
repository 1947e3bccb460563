// Runs in two guests. Guest 0 serves reads; guest 1 loses its link, its address and its interface in mid-traffic.
const assert = require('node:assert/strict');
const { execFileSync } = require('node:child_process');
const { createConnection, createServer } = require('node:net');
const { connect, listen, openDevice, RemoteMemory } = require('rdma-verbs');
const { eventually, failure, pairIn } = require('../helpers/device');
const { ADDRESS, driver } = require('../helpers/drivers');

const { RDMA_VERBS_GUEST, RDMA_VERBS_INTERFACE: INTERFACE, RDMA_VERBS_PEER_ADDRESS: host } = process.env;
const [PORT, FAREWELL_PORT, BYTES] = [7200, 7201, 20_000];
const run = (command) => String(execFileSync('sh', ['-c', command]));

async function serve() {
  const table = Buffer.from(new SharedArrayBuffer(BYTES)).fill('served');
  createServer(() => process.exit()).listen(FAREWELL_PORT);
  for await (const request of await listen({ port: PORT })) {
    let region;
    const prepare = ({ protectionDomain }) => (region = protectionDomain.register(table, { remoteRead: true }));
    request.accept({ prepare, privateData: () => region.remote().toBytes() }).catch(() => {});
  }
}

async function connectAndRead() {
  const connection = await eventually(() => connect({ host, port: PORT, timeout: 5000 }), 90_000);
  const local = connection.protectionDomain.allocate(BYTES);
  const read = (options) =>
    connection.queuePair.read(local, RemoteMemory.fromBytes(connection.peerPrivateData), options);
  await read();
  assert.deepEqual(local.buffer, Buffer.alloc(BYTES, 'served'));
  return { connection, read };
}

async function suffer(name, harm, mend) {
  const { connection, read } = await connectAndRead();
  const patience = new AbortController();
  const readForEver = async () => {
    for (;;) await read(driver.iwarp ? { signal: patience.signal } : {});
  };
  const errors = Promise.all([readForEver, readForEver, connection.queuePair.receive()].map(failure));
  await read();
  run(harm);
  // On iWARP, TCP would go on retrying for a quarter of an hour.
  setTimeout(() => patience.abort(), 4000);
  console.log(JSON.stringify({ [name]: (await errors).map(({ status, code }) => status ?? code) }));
  run(mend);
}

async function readByEndpoint() {
  const domain = openDevice().createProtectionDomain();
  const [queuePair] = await eventually(() => pairIn(domain));
  const [source, copy] = [domain.allocate(BYTES, { remoteRead: true }), domain.allocate(BYTES)];
  source.buffer.fill('mine');
  await queuePair.read(copy, source.remote());
  assert.deepEqual(copy.buffer, source.buffer);
}

async function visit() {
  const [moved, device] = [ADDRESS.replace(/\d+$/, '77'), `dev ${INTERFACE}`];
  await suffer('linkLost', `tc qdisc add ${device} root netem loss 100%`, `tc qdisc del ${device} root`);
  await suffer('addressChange', `ip address del ${ADDRESS}/24 ${device}`, `ip address add ${moved}/24 ${device}`);
  console.log(JSON.stringify({ laterAddress: (await connectAndRead()).connection.localAddress.address }));
  await suffer('interfaceDown', `ip link set ${device} down`, `ip link set ${device} up`);
  // Some kernels fail rxe's management queue pair along with the interface, which ends rdma_cm for every process.
  await (/GSI state ERR/.test(run('rdma resource show qp')) ? readByEndpoint() : connectAndRead());
  createConnection(FAREWELL_PORT, host, () => process.exit());
}

if (RDMA_VERBS_GUEST === '0') serve();
else visit();
