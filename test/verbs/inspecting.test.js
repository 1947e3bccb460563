// Runs in: simulated
const { readFileSync } = require('node:fs');
const { join } = require('node:path');
const { inspect } = require('node:util');
const { connect, joinMulticast, listen, listenDatagram, lookupDatagram } = require('rdma-verbs');
const { failure, nextRequest, useDevice } = require('../helpers/device');
const { ADDRESS } = require('../helpers/drivers');
const { ROOT } = require('../helpers/processes');

const lab = useDevice();
const SECRET = Buffer.from('a peer sent this');
const QUEUE_KEY = 0x7654321;
/** More than `console.log` shows, as a logger may ask for. */
const show = (value) => inspect(value, { depth: Infinity, maxStringLength: Infinity });

function publicClasses() {
  const reports = ['rdma-verbs', 'rdma-verbs-fabric'].map((name) => readFileSync(join(ROOT, `api/${name}.api.md`)));
  return [...reports.join('').matchAll(/^export class (\w+)/gm)].map(([, name]) => name);
}

/** An object of each public class. */
async function makeEverything() {
  const { device, domain } = lab;
  const region = domain.allocate(64, { remoteRead: true, windowBinding: true });
  SECRET.copy(region.buffer);
  const window = domain.createMemoryWindow();
  const [queuePair] = await lab.pair();
  await queuePair.bind(window, region, { remoteRead: true });
  const completionQueue = device.createCompletionQueue({ mode: 'manual' });
  const datagrams = domain.createQueuePair({ type: 'ud' });
  const sharedReceiveQueue = domain.createSharedReceiveQueue();

  const listener = await listen({ host: ADDRESS });
  const to = { host: ADDRESS, port: listener.address().port, privateData: SECRET };
  const connecting = connect(to);
  const request = await nextRequest(listener);
  const [connection, accepted] = await Promise.all([connecting, request.accept({ privateData: SECRET })]);
  const refused = failure(connect(to));
  (await nextRequest(listener)).reject(SECRET);

  const service = await listenDatagram({ host: ADDRESS });
  const lookingUp = lookupDatagram({ ...to, port: service.address().port });
  const question = await nextRequest(service);
  question.accept({ queuePair: datagrams });
  await lookingUp;

  return [
    ...[device, domain, region, region.slice(8, 24), region.remote(), window, queuePair, sharedReceiveQueue],
    ...[completionQueue, completionQueue.poll(), domain.createQueuePair({ completionQueue }).batch],
    ...[sharedReceiveQueue.batch, domain.createAddressHandle({ ...datagrams.endpoint, queueKey: QUEUE_KEY })],
    ...[listener, service, request, question, connection, accepted, await refused],
    await joinMulticast({ group: '239.1.2.3', queuePair: datagrams }),
  ];
}

function expectSummary(object) {
  const { name } = object.constructor;
  const shown = show(object).replace(/^ +at .*?( \{)?\n/gm, '');
  expect(shown).toMatch(new RegExp(`^${name}\\b`));
  expect(shown).toMatch(/\w+: \S/);
  expect(shown.split('\n').slice(10)).toEqual([]);
  expect(shown).not.toMatch(new RegExp(`key|secret|<Buffer|${QUEUE_KEY}|${SECRET}`, 'i'));
}

test('every public object inspects as a few lines without keys or bytes, open and closed', async () => {
  const objects = await makeEverything();
  try {
    expect(objects.map(({ constructor }) => constructor.name)).toEqual(expect.arrayContaining(publicClasses()));
    objects.forEach(expectSummary);
  } finally {
    for (const object of objects) object.close?.();
  }
  objects.forEach(expectSummary);
});

test('a summary says what matters, and an error about a wrong argument shows no more', async () => {
  const [queuePair] = await lab.pair();
  const region = lab.target(64);
  const remote = region.remote();
  expect([show(queuePair), show(remote)].map((text) => text.replace(/\s+/g, ' '))).toEqual([
    `QueuePair { type: 'rc', number: ${queuePair.number}, state: 'readyToSend', closed: false }`,
    `RemoteMemory { address: '${remote.toJSON().address}', length: 64 }`,
  ]);
  const { message } = await failure(queuePair.write(remote, region));
  expect(message).toMatch(/received RemoteMemory \{ address: '\w+', length: 64 \}$/);
});
