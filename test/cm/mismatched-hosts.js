// Runs in two guests that have rxe and siw, and sets them up as hosts differ in the field. Each prints lines of JSON.
const { execFileSync } = require('node:child_process');
const { once } = require('node:events');
const { connect, isAvailable, listDevices, listen, openDevice } = require('rdma-verbs');
const sockets = require('rdma-verbs/net');
const { eventually, failure, nextRequest } = require('../helpers/device');
const { meet } = require('../helpers/meet');

const { RDMA_VERBS_GUEST, RDMA_VERBS_ADDRESS_RXE0: ON_RXE, RDMA_VERBS_ADDRESS_SIW0: ON_SIW } = process.env;
const dials = RDMA_VERBS_GUEST === '1';
const peerOf = (address) => address.replace(/\d+$/, dials ? '1' : '2');
const BYTES = 20_000;
const QUICK = { ackTimeout: 100, retryCount: 2 };

const run = (command) => execFileSync('sh', ['-c', command]);
const report = (name, value) => console.log(JSON.stringify({ [`${name}${RDMA_VERBS_GUEST}`]: value }));
const facts = ({ code, message }) => ({ code, message });

async function echoByConnection(swap, address) {
  const listener = dials ? undefined : await listen({ host: address, port: 7101 });
  await swap();
  let inbox, receiving;
  const prepare = ({ protectionDomain, queuePair }) => {
    inbox = protectionDomain.allocate(BYTES);
    receiving = queuePair.receive(inbox);
  };
  const { queuePair, protectionDomain } = dials
    ? await connect({ host: peerOf(address), port: 7101, prepare, ...QUICK })
    : await (await nextRequest(listener)).accept({ prepare, ...QUICK });
  const sent = Buffer.alloc(BYTES, 'echo');
  const echo = dials
    ? Promise.all([queuePair.send(protectionDomain.register(sent)), receiving])
    : receiving.then(() => queuePair.send(inbox));
  return echo.then(() => inbox.buffer.equals(sent), facts);
}

async function echoBySocket(swap) {
  const server = dials ? undefined : sockets.createServer().listen(7102, ON_RXE);
  if (server) await once(server, 'listening');
  const accepting = server && once(server, 'connection');
  await swap();
  const socket = dials ? sockets.connect(7102, peerOf(ON_RXE)).resume() : (await accepting)[0];
  if (dials) socket.write(Buffer.alloc(BYTES));
  else socket.pipe(socket);
  return facts((await once(socket, 'error'))[0]);
}

async function differentMtus(swap) {
  if (dials) run('ip link set net-rxe mtu 9000; ip link set net-siw mtu 9000');
  report('mtuRxe', await echoByConnection(swap, ON_RXE));
  report('mtuSiw', await echoByConnection(swap, ON_SIW));
  report('mtuSocket', await echoBySocket(swap));
  run('ip link set net-rxe mtu 1500');
}

async function absentNeighbour(domain) {
  const absent = ON_RXE.replace(/\d+$/, '9');
  const endpoint = { queuePairNumber: 17, gid: absent };
  report('connectToAbsent', facts(await failure(() => domain.createQueuePair().connect(endpoint))));
  report('handleToAbsent', facts(await failure(() => domain.createAddressHandle(endpoint))));
  const silentFirst = [absent, peerOf(ON_RXE)].map((address) => ({ address }));
  require('node:dns/promises').lookup = async () => silentFirst;
  report('silentFirst', facts(await failure(connect({ host: 'server.example', port: 7109, timeout: 20_000 }))));
}

/** The common subnet comes last, after 20 others that only one side has. */
async function manyAddresses(swap, domain) {
  const others = Array.from({ length: 20 }, (_, index) => `address add 198.18.${index + (dials ? 100 : 0)}.1/24`);
  const changes = [`address del ${ON_RXE}/24`, ...others, `address add ${ON_RXE}/24`];
  execFileSync('ip', ['-batch', '-'], { input: changes.map((change) => `${change} dev net-rxe\n`).join('') });
  await eventually(() => domain.device.ports[0].gids.find(({ gid, index }) => gid.endsWith(ON_RXE) && index > 16).gid);
  const queuePair = domain.createQueuePair();
  const inbox = domain.allocate(5);
  const receiving = queuePair.receive(inbox);
  queuePair.connect(await swap(queuePair.endpoint));
  await swap();
  await Promise.all([receiving, queuePair.send(domain.register(Buffer.from('hello')))]);
  report('manyAddresses', [queuePair.query().address.gid, String(inbox.buffer)]);
}

async function withoutAddresses() {
  const [first, second] = listDevices().map(({ name }) => name);
  const flush = async (name) => {
    run(`ip address flush dev net-${name.slice(0, 3)}`);
    await eventually(() => openDevice(name).ports[0].gids.length === 1 || Promise.reject(new Error('Not yet')));
  };
  await flush(first);
  const { address } = (await listen({ host: 'localhost' })).address();
  report('firstHasNone', {
    opened: openDevice().name === second,
    local: address === (second === 'rxe0' ? ON_RXE : ON_SIW),
  });
  await flush(second);
  const queuePair = openDevice('rxe0').createProtectionDomain().createQueuePair();
  report('fromNowhere', facts(await failure(() => queuePair.connect(queuePair.endpoint))));
  report('noneHasAny', { available: isAvailable(), ...facts(await failure(() => openDevice())) });
}

async function main() {
  const swap = await meet(peerOf(ON_SIW));
  await differentMtus(swap);
  const domain = openDevice('rxe0').createProtectionDomain();
  if (dials) await absentNeighbour(domain);
  else report('secondWildcard', facts(await listen({ port: 7301 }).then(() => failure(listen({ port: 7301 })))));
  await swap();
  await manyAddresses(swap, domain);
  await swap();
  await withoutAddresses();
  process.exit();
}

main();
