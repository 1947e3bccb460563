const { randomBytes } = require('node:crypto');
const { once } = require('node:events');
const { Readable } = require('node:stream');
const { breakRail, codeOf, hashOf, latch, range, readAll, until } = require('../peers');

/** An endless source that says what became of it. */
function counter(bytes = 0) {
  const state = { made: 0, cleaned: false, reason: undefined };
  state.items = async function* (_, call) {
    try {
      for (;;) yield [state.made++, Buffer.alloc(bytes)];
    } finally {
      state.cleaned = true;
      state.reason = call?.signal.reason?.code;
    }
  };
  return state;
}

/** Resolves once a producer has stopped, although the connection has had several round trips. */
async function untilPaused(source, client) {
  for (let before = -1; source.made !== before;) {
    before = source.made;
    for (let trip = 0; trip < 3; trip++) await client.call('echo');
  }
}

module.exports = (lab) => {
  test('items of any size come in order, in both directions at once', async () => {
    const { client } = await lab.pair({ methods: { mirror: (_, { input }) => input } });
    const items = [undefined, null, { at: new Date(0) }, randomBytes(20_000), ...range(500), randomBytes(300_000), ''];
    const brief = ([got, outcome]) => [got.map((item) => (Buffer.isBuffer(item) ? hashOf(item) : item)), outcome];
    async function* input() {
      yield* items;
    }
    expect(brief(await readAll(client.stream('each', items)))).toEqual(brief([items, 'ended']));
    expect(brief(await readAll(client.stream('mirror', null, { input: input() })))).toEqual(brief([items, 'ended']));
    expect(await readAll(client.stream('mirror'))).toEqual([[], 'ended']);
  });

  test('a Readable serves as a result and as an input, and is destroyed when the call is over', async () => {
    const chunks = [randomBytes(70_000), randomBytes(1)];
    const methods = {
      file: () => Readable.from(chunks),
      hash: async (_, { input }) => hashOf(Buffer.concat((await readAll(input))[0])),
    };
    const { client } = await lab.pair({ methods });
    const input = Readable.from(client.stream('file'));
    expect(await client.call('hash', null, { input })).toBe(hashOf(Buffer.concat(chunks)));
    for (const name of ['echo', 'missing']) {
      const unread = new Readable({ read() {} });
      await codeOf(client.call(name, null, { input: unread }));
      await until(() => unread.destroyed);
    }
  });

  test('the wrong one of call and stream says which is right', async () => {
    const { client } = await lab.pair();
    await expect(client.call('each', [1])).rejects.toThrow(/"each" returns an async iterable. Read it with stream/);
    await expect(client.stream('echo', 1).next()).rejects.toThrow(/Use call/);
    expect(await readAll(client.stream('missing'))).toEqual([[], 'ERR_RDMA_NO_METHOD']);
  });

  test('a slow reader pauses its own producer, and no other work', async () => {
    const [results, inputs, gate] = [counter(10_000), counter(10_000), latch()];
    const takeOne = async (_, { input }) => (await input.next(), gate.opened);
    const { client } = await lab.pair({ methods: { items: results.items, takeOne } });
    const [stream, calling] = [client.stream('items'), client.call('takeOne', null, { input: inputs.items() })];
    await until(() => results.made > 0 && inputs.made > 0);
    for (const source of [results, inputs]) await untilPaused(source, client);
    expect(Math.max(results.made, inputs.made)).toBeLessThan(50);
    expect(await readAll(client.stream('each', range(100)))).toEqual([range(100), 'ended']);
    for (const number of range(60)) expect((await stream.next()).value[0]).toBe(number);
    gate.open();
    await calling;
    await until(() => inputs.cleaned);
  });

  test.each([
    ['break', 'ended', 'ABORT_ERR'],
    ['an abort', 'ABORT_ERR', 'ABORT_ERR'],
    ['a timeout', 'ETIMEDOUT', 'ETIMEDOUT'],
    ['a loss', 'ECONNRESET', 'ECONNRESET'],
  ])(
    "%s fires the handler's signal, runs its finally, and leaves the items that came",
    async (way, outcome, reason) => {
      const [source, stop] = [counter(5000), new AbortController()];
      const { client } = await lab.pair({ methods: { items: source.items } });
      const stream = client.stream('items', null, {
        signal: stop.signal,
        timeout: way === 'a timeout' ? 300 : undefined,
      });
      await until(() => source.made > 0);
      await untilPaused(source, client);
      if (way === 'break') await stream.return();
      if (way === 'an abort') stop.abort();
      if (way === 'a loss') breakRail(client, 0);
      await until(() => source.cleaned);
      const [items, ending] = await readAll(stream);
      expect([ending, source.reason, items.map(([number]) => number)]).toEqual([outcome, reason, range(items.length)]);
      if (/abort|loss/.test(way)) expect(items.length).toBeGreaterThan(10);
    },
  );

  test('a source that fails never looks finished, at either end', async () => {
    async function* failing(last) {
      yield* [1, 2];
      if (last === 'unsendable') yield { last() {} };
      throw Object.assign(new Error('Disk gone'), { code: 'EIO' });
    }
    const seen = latch();
    const { client } = await lab.pair({
      methods: { failing, collect: (_, { input }) => readAll(input).then(seen.open) },
    });
    expect(await readAll(client.stream('failing'))).toEqual([[1, 2], 'ERR_RDMA_REMOTE']);
    await expect(Readable.from(client.stream('failing', 'unsendable')).toArray()).rejects.toThrow('item.last');
    expect(await codeOf(client.call('collect', null, { input: failing() }))).toBe('EIO');
    expect(await seen.opened).toEqual([[1, 2], 'ABORT_ERR']);
  });

  test('an input that fails because another call did not run does not say so of its own call', async () => {
    const { client } = await lab.pair({ methods: { collect: (_, { input }) => readAll(input) } });
    const error = await client.call('collect', null, { input: client.stream('missing') }).catch((error) => error);
    expect([error.code, error.notRun, error.cause.notRun]).toEqual(['ERR_RDMA_NO_METHOD', undefined, true]);
  });

  test('a web stream is cancelled although no further chunk comes', async () => {
    const cancelled = latch();
    const body = () => new ReadableStream({ start: (controller) => controller.enqueue(1), cancel: cancelled.open });
    const { client, served } = await lab.pair({ methods: { body } });
    for await (const item of client.stream('body')) if (item === 1) break;
    await cancelled.opened;
    await until(() => served.stats().incomingCalls === 0);
  });

  test('a handler that waits between items is told at once that its reader has left', async () => {
    const cleaned = latch();
    async function* waits(_, { signal }) {
      try {
        yield 1;
        await once(signal, 'abort');
        yield 2;
      } finally {
        cleaned.open();
      }
    }
    const { client, served } = await lab.pair({ methods: { waits } });
    for await (const item of client.stream('waits')) if (item === 1) break;
    await cleaned.opened;
    await until(() => client.stats().outgoingCalls + served.stats().incomingCalls === 0);
    expect(await client.call('echo', 1)).toBe(1);
  });
};
