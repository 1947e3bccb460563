const { randomFillSync } = require('node:crypto');
const { setTimeout: delay } = require('node:timers/promises');
const { connect, listen, openDevice } = require('rdma-verbs');
const { ADDRESS, DEVICE, driver } = require('./drivers');

const EVERYTHING = { remoteRead: true, remoteWrite: true, remoteAtomic: true };

const nextRequest = async (listener) => (await listener[Symbol.asyncIterator]().next()).value;

/** A request that `accept` leaves unanswered would hold its identifier until it expires, during some later test. */
async function acceptOrReject(request, options) {
  try {
    return await request.accept(options);
  } finally {
    request.reject();
  }
}

/** Both ends of a connection through rdma_cm. */
async function connections(clientOptions = {}, serverOptions = {}) {
  const listener = await listen({ host: ADDRESS });
  try {
    return await Promise.all([
      connect({ host: ADDRESS, port: listener.address().port, ...clientOptions }),
      nextRequest(listener).then((request) => acceptOrReject(request, serverOptions)),
    ]);
  } finally {
    listener.close();
  }
}

/** Two connected queue pairs of one domain, by endpoint where the transport can and else by address. */
async function pairIn(protectionDomain, first = {}, second = first, connectOptions = {}) {
  if (driver.iwarp) {
    const ends = await connections({ protectionDomain, ...first }, { protectionDomain, ...second });
    return ends.map(({ queuePair }) => queuePair);
  }
  const [a, b] = [protectionDomain.createQueuePair(first), protectionDomain.createQueuePair(second)];
  a.connect(b.endpoint, connectOptions);
  b.connect(a.endpoint, connectOptions);
  return [a, b];
}

/** Gives each test of a file a fresh `device` and `domain`, and closes all that it made in them. */
function useDevice() {
  const lab = {
    pair: (...options) => pairIn(lab.domain, ...options),
    /** A region of random bytes. */
    random(length, options) {
      const region = lab.domain.allocate(length, options);
      randomFillSync(region.buffer);
      return region;
    },
    /** A region of zeros that a peer may do anything with. */
    target: (length) => lab.domain.allocate(length, EVERYTHING),
  };
  beforeEach(() => {
    lab.device = openDevice(DEVICE);
    lab.domain = lab.device.createProtectionDomain();
  });
  afterEach(() => lab.device.close());
  return lab;
}

/** On iWARP a resolved write has only left; a read behind it shows that it has arrived. */
async function landed(queuePair) {
  const word = queuePair.protectionDomain.allocate(2, { remoteRead: true, remoteWrite: true });
  await queuePair.read(word.slice(1), word.remote());
  word.close();
}

/** Polls a manual completion queue until `count` completions have come, and returns them as plain objects. */
async function collect(completionQueue, count) {
  const fields = ['id', 'status', 'operation', 'byteLength', 'immediate', 'invalidatedKey', 'sender'];
  const seen = [];
  while (seen.length < count) {
    await completionQueue.ready({ signal: AbortSignal.timeout(30_000) });
    const done = completionQueue.poll();
    for (let index = 0; index < done.count; index++) {
      seen.push(Object.fromEntries(fields.map((field) => [field, done[field](index)])));
    }
  }
  return seen;
}

/** Retries an assertion about something that the kernel does in its own time. */
async function eventually(assertion, milliseconds = 30_000) {
  for (const deadline = Date.now() + milliseconds; ; await delay(50)) {
    try {
      return await assertion();
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
  }
}

/** The error that an action throws or rejects with. */
async function failure(action) {
  try {
    await (typeof action === 'function' ? action() : action);
  } catch (error) {
    return error;
  }
  throw new Error('It should have failed');
}

module.exports = { collect, connections, eventually, failure, landed, nextRequest, pairIn, useDevice };
