const { once } = require('node:events');
const { Readable } = require('node:stream');
const { setTimeout: delay } = require('node:timers/promises');
const { codeOf, latch, pause, range, readAll, until } = require('../peers');

const MIB = 2 ** 20;
const bytesHeldBy = (peer) => peer.session.settings.budget.used;

module.exports = (lab, slow) => {
  /** Stands for a mebibyte. */
  const UNIT = slow ? 17 * 1024 : MIB;
  const unit = Buffer.alloc(UNIT, 1);

  test('a peer that keeps reading gets every result, however far past the limits they go', async () => {
    const limits = slow ? { maxUnsentBytes: 16 * UNIT, maxBufferedBytes: MIB } : { maxBufferedBytes: 64 * MIB };
    const { client, served } = await lab.pair({ methods: { get: async () => unit }, ...limits });
    const count = slow ? 100 : 400;
    const results = range(count).map(async () => unit.equals(await client.call('get')));
    expect(await Promise.all(results)).toEqual(Array(count).fill(true));
    expect([bytesHeldBy(served), bytesHeldBy(client)]).toEqual([0, 0]);
  });

  test('handlers start in the order of their calls, whatever the sizes, and results pass each other', async () => {
    const order = [];
    const methods = { set: ([number]) => void order.push(number), zeros: (length) => Buffer.alloc(length) };
    const { client } = await lab.pair({ methods, maxCalls: 4 });
    const lengths = [17_000, 0, 300_000, 1, 1, 16_384, 40_000, 0, 0];
    await Promise.all(lengths.map((length, number) => client.call('set', [number, Buffer.alloc(length)])));
    expect(order).toEqual(range(lengths.length));
    const calls = [client.call('zeros', 32 * UNIT), client.call('echo', 'small')];
    expect(await Promise.race(calls)).toBe('small');
    expect((await calls[0]).length).toBe(32 * UNIT);
  });

  test('slow handlers with large arguments hold up no later call', async () => {
    const gate = latch();
    const { client } = await lab.pair({ methods: { slowly: () => gate.opened }, maxMessageBytes: 6 * UNIT });
    const calls = range(14).map(() => client.call('slowly', Buffer.alloc(5 * UNIT)));
    expect((await client.call('echo', Buffer.alloc(20_000))).length).toBe(20_000);
    gate.open();
    await Promise.all(calls);
  });

  test.each([
    ['every slot', slow ? { maxCalls: 32 } : {}, slow ? 40 : 1024, 1],
    ['all the room', { maxBufferedBytes: MIB }, 8, 50_000],
  ])('calls that nest finish although those above hold %s', async (_, limits, count, length) => {
    const down = async ([depth, bytes], { peer }) =>
      depth === 0 ? 0 : 1 + (await peer.call('down', [depth - 1, bytes]));
    const { client } = await lab.pair(
      { methods: { down }, ...limits },
      { methods: { down }, maxCalls: limits.maxCalls },
    );
    const calls = range(count).map(() => client.call('down', [4, Buffer.alloc(length * (count === 8 ? 4 : 1))]));
    expect(await Promise.all(calls)).toEqual(Array(count).fill(4));
  });

  test('a call that nests too deeply is not run', async () => {
    const down = (depth, { peer }) => peer.call('down', depth + 1).catch(({ code, notRun }) => [depth, code, notRun]);
    const { client } = await lab.pair({ methods: { down } }, { methods: { down } });
    expect(await client.call('down', 0)).toEqual([16, 'ERR_RDMA_LIMIT', true]);
  });

  test("paused clients are closed once they hold the whole server's memory, and one that reads is served", async () => {
    const limit = slow ? MIB : 64 * MIB;
    const server = await lab.listen({ methods: { get: () => unit }, maxBufferedBytes: limit });
    const paused = await Promise.all(range(slow ? 2 : 6).map(() => lab.connect(server)));
    const [served, healthy] = [server.peers, await lab.connect(server)];
    const reasons = [];
    for (const peer of served) peer.on('close', (error) => reasons.push(error?.code));
    for (const peer of paused) {
      pause(peer);
      for (let count = 0; count < 300; count++) void codeOf(peer.call('get'));
    }
    let most = 0;
    await until(() => ((most = Math.max(most, bytesHeldBy(served[0]))), reasons.length > 0));
    expect([reasons[0], most > limit / 2, most <= limit]).toEqual(['ERR_RDMA_LIMIT', true, true]);
    expect(unit.equals(await healthy.call('get'))).toBe(true);
  });

  test.each(['answers none of its calls', 'reads none of its streams, although one of them trickles'])(
    'a client that %s is closed too',
    async (way) => {
      async function* ticks(_, { signal }) {
        for (;;) yield delay(100, 1, { signal });
      }
      const large = async function* () {
        yield Buffer.alloc(200_000);
      };
      const { server, client, served } = await lab.pair(
        { methods: { ticks, large }, maxBufferedBytes: MIB },
        { methods: { wait: () => latch().opened }, maxCalls: 1 },
      );
      const healthy = await lab.connect(server);
      if (way.includes('calls'))
        for (let count = 0; count < 8; count++) void served.call('wait', Buffer.alloc(200_000));
      else for (const name of ['ticks', ...Array(8).fill('large')]) client.stream(name);
      const closed = once(served, 'close');
      await until(() => bytesHeldBy(served) > 0.75 * MIB);
      expect([await healthy.call('echo', 1), (await closed)[0].code]).toEqual([1, 'ERR_RDMA_LIMIT']);
    },
  );

  test('an argument that is larger than the whole budget holds up neither its input nor its nested call', async () => {
    const both = async (_, { input, peer }) => [(await input.next()).value.length, await peer.call('back')];
    const back = (_, { peer }) => peer.call('lengthOf', Buffer.alloc(40_000));
    const methods = { both, lengthOf: ({ length }) => length };
    const { client } = await lab.pair({ methods, maxBufferedBytes: MIB }, { methods: { back } });
    const input = Readable.from([Buffer.alloc(300_000)]);
    expect(await client.call('both', Buffer.alloc(MIB + 1), { input })).toEqual([300_000, 40_000]);
  });

  test('inputs that are idle take little of the budget', async () => {
    const { client, served } = await lab.pair({
      methods: { listen: (_, { input }) => readAll(input) },
      maxBufferedBytes: MIB,
    });
    for (let count = 0; count < 20; count++) void client.call('listen', null, { input: new Readable({ read() {} }) });
    expect([await client.call('echo', 1), served.stats().incomingCalls]).toEqual([1, 20]);
  });

  test('a timeout holds whatever a call waits for, and says whether it may have run', async () => {
    const { client, served } = await lab.pair({ maxCalls: 2, maxBufferedBytes: MIB });
    const outcomeOf = (...words) => client.call(...words, { timeout: 30 }).catch(({ code, notRun }) => [code, notRun]);
    const stop = new AbortController();
    const hang = (length) => codeOf(client.call('hang', Buffer.alloc(length), { signal: stop.signal }));
    expect(await outcomeOf('hang', null)).toEqual(['ETIMEDOUT', undefined]);
    const hanging = [hang(600_000)];
    await until(() => bytesHeldBy(served) > 600_000 && client.session.writer.queuedBytes === 0);
    // First it waits for room at the server, and then for a slot.
    expect(await outcomeOf('echo', Buffer.alloc(600_000))).toEqual(['ETIMEDOUT', true]);
    hanging.push(hang(1));
    expect(await outcomeOf('echo', null)).toEqual(['ETIMEDOUT', true]);
    stop.abort();
    await Promise.all(hanging);
    await expect(client.call('echo', 1, { timeout: 0 })).rejects.toMatchObject({ code: 'ETIMEDOUT', notRun: true });
    expect(await readAll(client.stream('each', [1], { timeout: 0 }))).toEqual([[], 'ETIMEDOUT']);
    await until(() => client.stats().outgoingCalls + bytesHeldBy(served) + bytesHeldBy(client) === 0);
  });
};
