// Runs in: unit
const { getEventListeners } = require('node:events');
const fc = require('fast-check');

// The library keeps the real clocks from fake timers, so this test hands it the fake ones.
jest.mock('../../dist/support/timers', () => ({
  setTimeout: (...parameters) => setTimeout(...parameters),
  clearTimeout: (timer) => clearTimeout(timer),
  now: () => performance.now(),
}));
const { Transactions } = require('../../dist/fabric/transactions');
const { testWithSeeds } = require('../helpers/seeds');

const TIMED_OUT = 110;

beforeEach(() => jest.useFakeTimers());
afterEach(() => jest.useRealTimers());

/** A port on which the test plays the peer. Byte 100 of a request is its tag, which a reply echoes. */
function scriptedPort() {
  let lastId = 0;
  const port = { sent: [], lids: [], open: false };
  const transactions = new Transactions((listener) => {
    Object.assign(port, { open: true, deliver: (datagram, status = 0) => listener(datagram, status) });
    return {
      nextTransactionId: () => ++lastId,
      send({ lid }, datagram) {
        if (port.failure) throw port.failure;
        port.lids.push(lid);
        port.sent.push(Buffer.from(datagram));
      },
      close: () => (port.open = false),
    };
  });
  port.ask = (tag, { timeout = 1000, signal, locate } = {}) => {
    const datagram = Buffer.alloc(256).fill(tag, 100, 101);
    const destination = { managementClass: 3, classVersion: 2, lid: 1 };
    const request = {
      destination,
      locate,
      attribute: 0x35,
      datagram,
      replyBytes: 120,
      peer: 'the peer',
      advice: 'Look.',
    };
    return transactions
      .get(request, { timeout, deadline: performance.now() + timeout, retryInterval: 100, signal })
      .then(
        (reply) => (reply.status === 0 ? reply.datagram[100] : `status ${reply.status}`),
        (error) => error,
      );
  };
  return port;
}

function replyTo(request, status = 0) {
  const reply = Buffer.from(request);
  reply[3] = 0x81;
  reply.writeUInt16BE(status, 4);
  // The kernel writes its own number into the upper half of the transaction ID.
  reply.writeUInt32BE(0xabcdef01, 8);
  return reply;
}

testWithSeeds('replies find their requests in any order, among duplicate, short and random ones', 6, async (seed) => {
  const tags = Array.from({ length: 20 }, (_, tag) => tag);
  const order = fc.shuffledSubarray(tags, { minLength: tags.length });
  const noise = fc.uint8Array({ maxLength: 256, size: 'max' });
  const property = fc.asyncProperty(order, noise, fc.nat(119), async (shuffled, random, cut) => {
    const port = scriptedPort();
    const answers = Promise.all(tags.map((tag) => port.ask(tag)));
    for (const tag of shuffled) {
      const reply = replyTo(port.sent[tag]);
      const wrong = () => Buffer.from(reply).fill(255, 100, 101);
      port.deliver(Buffer.from(random));
      port.deliver(wrong().subarray(0, cut));
      // Another class, method, transaction ID and attribute.
      for (const offset of [1, 3, 12, 17]) port.deliver(wrong().fill(0x77, offset, offset + 1));
      port.deliver(reply);
      port.deliver(wrong());
    }
    expect(await answers).toEqual(tags);
    expect([port.open, jest.getTimerCount()]).toEqual([false, 0]);
  });
  await fc.assert(property, { seed, numRuns: 300 });
});

test('at most 64 requests are in flight, and the rest go in order', async () => {
  const port = scriptedPort();
  const answers = Array.from({ length: 70 }, (_, tag) => port.ask(tag));
  expect(port.sent).toHaveLength(64);
  port.deliver(replyTo(port.sent[9]));
  expect(port.sent.slice(64).map((request) => request[100])).toEqual([64]);
  expect(await answers[9]).toBe(9);
});

test('each retry has a new ID, and a slow reply to an earlier one counts', async () => {
  const port = scriptedPort();
  const answer = port.ask(1);
  jest.advanceTimersByTime(250);
  expect(port.sent.map((request) => request.readUInt32BE(12))).toEqual([1, 2, 3]);
  port.deliver(replyTo(port.sent[0]));
  expect(await answer).toBe(1);
});

test("the kernel's bare 24-byte report of a loss brings the retry forward", () => {
  const port = scriptedPort();
  port.ask(1);
  port.deliver(port.sent[0].subarray(0, 24), TIMED_OUT);
  jest.advanceTimersByTime(10);
  expect(port.sent).toHaveLength(2);
});

test('silence ends at the deadline, and a reply after it is not taken for the next request', async () => {
  const port = scriptedPort();
  const first = port.ask(1, { timeout: 350 });
  jest.advanceTimersByTime(350);
  expect(await first).toMatchObject({ code: 'ETIMEDOUT', message: expect.stringContaining('4 sent, none answered') });
  const second = port.ask(2);
  port.sent.forEach((request) => port.deliver(replyTo(request)));
  expect(await second).toBe(2);
});

test('a request that never left the queue says so', async () => {
  const port = scriptedPort();
  for (let tag = 0; tag < 64; tag++) port.ask(tag);
  const last = port.ask(64, { timeout: 50 });
  jest.advanceTimersByTime(50);
  expect((await last).message).toContain('before the request was sent');
});

test.each([0x0001, 0x0100])('status %d, which means busy, is retried; a refusal is final', async (busy) => {
  const port = scriptedPort();
  const answer = port.ask(1);
  port.deliver(replyTo(port.sent[0], busy));
  jest.advanceTimersByTime(100);
  port.deliver(replyTo(port.sent[1], 0x0300).subarray(0, 56));
  expect(await answer).toBe('status 768');
});

test('one abort ends many requests, sends nothing more and leaves no listener', async () => {
  const port = scriptedPort();
  const controller = new AbortController();
  const answers = Array.from({ length: 200 }, (_, tag) => port.ask(tag, { signal: controller.signal }));
  expect(getEventListeners(controller.signal, 'abort')).toHaveLength(1);
  controller.abort('why');
  answers.push(port.ask(0, { signal: controller.signal }));
  for (const error of await Promise.all(answers)) expect(error).toMatchObject({ name: 'AbortError', cause: 'why' });
  expect([port.sent.length, port.open, jest.getTimerCount()]).toEqual([64, false, 0]);
  expect(getEventListeners(controller.signal, 'abort')).toEqual([]);
});

test('a port that fails rejects a long queue, and is opened again afterwards', async () => {
  const port = scriptedPort();
  const answers = Array.from({ length: 10_000 }, () => port.ask(0));
  port.failure = new Error('gone');
  jest.advanceTimersByTime(100);
  expect(new Set(await Promise.all(answers))).toEqual(new Set([port.failure]));
  port.failure = undefined;
  const answer = port.ask(5);
  port.deliver(replyTo(port.sent.at(-1)));
  expect(await answer).toBe(5);
});

test('retries follow a subnet administrator that has moved', async () => {
  const port = scriptedPort();
  const answer = port.ask(7, { locate: async () => ({ managementClass: 3, classVersion: 2, lid: 9 }) });
  await jest.advanceTimersByTimeAsync(250);
  port.deliver(replyTo(port.sent.at(-1)));
  expect([await answer, port.lids]).toEqual([7, [1, 1, 9]]);
});
