// Runs in two guests. Guest 0 serves reads; guest 1 loses its link, and then its address, in mid-traffic.
const assert = require('node:assert/strict');
const { execFileSync } = require('node:child_process');
const { setTimeout: delay } = require('node:timers/promises');
const { connect, listen, RemoteMemory } = require('rdma-verbs');
const { eventually, failure } = require('../support/device');
const { ADDRESS, driver } = require('../support/drivers');

const { RDMA_VERBS_GUEST, RDMA_VERBS_INTERFACE: INTERFACE, RDMA_VERBS_PEER_ADDRESS: host } = process.env;
const [PORT, BYTES] = [7200, 20_000];
const ip = (words) => execFileSync('ip', words.split(' '));

async function serve() {
  const table = Buffer.from(new SharedArrayBuffer(BYTES)).fill('served');
  for await (const request of await listen({ port: PORT })) {
    if (request.privateData[0] === 1) process.exit();
    let region;
    const prepare = ({ protectionDomain }) => (region = protectionDomain.register(table, { remoteRead: true }));
    request.accept({ prepare, privateData: () => region.remote().toBytes() }).catch(() => {});
  }
}

async function connectAndRead() {
  const connection = await eventually(() => connect({ host, port: PORT, timeout: 5000 }), 90_000);
  const local = connection.protectionDomain.allocate(BYTES);
  // On iWARP, TCP would go on retrying for a quarter of an hour.
  const patience = () => (driver.iwarp ? { signal: AbortSignal.timeout(4000) } : {});
  const read = () => connection.queuePair.read(local, RemoteMemory.fromBytes(connection.peerPrivateData), patience());
  await read();
  assert.deepEqual(local.buffer, Buffer.alloc(BYTES, 'served'));
  return { connection, read };
}

async function suffer(name, harm, mend) {
  const { connection, read } = await connectAndRead();
  const readForEver = async () => {
    for (;;) await read();
  };
  const errors = Promise.all([readForEver, readForEver, connection.queuePair.receive()].map(failure));
  await delay(100);
  harm();
  console.log(JSON.stringify({ [name]: (await errors).map(({ status, code }) => status ?? code) }));
  mend();
}

async function visit() {
  const moved = ADDRESS.replace(/\d+$/, '77');
  await suffer(
    'linkDown',
    () => ip(`link set ${INTERFACE} down`),
    () => ip(`link set ${INTERFACE} up`),
  );
  await suffer(
    'addressChange',
    () => ip(`address del ${ADDRESS}/24 dev ${INTERFACE}`),
    () => ip(`address add ${moved}/24 dev ${INTERFACE}`),
  );
  console.log(JSON.stringify({ finalAddress: (await connectAndRead()).connection.localAddress.address }));
  await failure(connect({ host, port: PORT, privateData: Buffer.of(1), timeout: 2000 }));
  process.exit();
}

if (RDMA_VERBS_GUEST === '0') serve();
else visit();
