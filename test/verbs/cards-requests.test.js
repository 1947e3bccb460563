// Runs in: stand-in
// What particular drivers do with requests and queue pairs. provider/profiles.h says where their sources show it.
const { onCard } = require('../stand-in/scenario');

const UNSUPPORTED = { code: 'ERR_RDMA_UNSUPPORTED' };

describe.each(['irdma-roce', 'irdma-39', 'irdma-iwarp', 'erdma'])(
  'on %s, which always uses the first segment',
  (card) => {
    test.each(['read', 'write', 'send'])(
      "an empty %s does not reach an earlier request's memory",
      async (operation) => {
        async function fullThenEmpty({ standIn, domain, connected, target }, { operation }) {
          const [a, b] = await connected({ maxInlineBytes: 0 });
          const local = domain.allocate(256, { remoteWrite: true });
          const run = (region) =>
            operation === 'send'
              ? Promise.all([b.receive(target), a.send(region)])
              : a[operation](region, target.remote());
          await run(local);
          const before = standIn.counts().bytes;
          for (const empty of [[], local.slice(0, 0)]) await run(empty);
          return standIn.counts().bytes - before;
        }
        expect(await onCard(card, fullThenEmpty, { operation })).toBe(0);
      },
    );

    test("a receive without a buffer does not fill an earlier one's", async () => {
      const result = await onCard(card, async ({ connected, source, target, outcomes }) => {
        const [a, b] = await connected();
        await Promise.all([b.receive(target), a.send(source)]);
        target.buffer.fill(0);
        const [received] = await outcomes([b.receive(), a.send(source)]);
        return { status: received.status, untouched: target.buffer.every((byte) => byte === 0) };
      });
      expect(result).toEqual({ status: 'localLengthError', untouched: true });
    });
  },
);

test.each(['send', 'write'])('on irdma with rdma-core 39, a small %s carries all its segments', async (operation) => {
  async function gather({ pair, source, target }, { operation }) {
    const [a, b] = pair();
    const parts = [source.slice(1, 3), source.slice(10, 13)];
    await (operation === 'send' ? Promise.all([b.receive(target), a.send(parts)]) : a.write(parts, target.remote()));
    return [...target.buffer.subarray(0, 6)];
  }
  expect(await onCard('irdma-39', gather, { operation })).toEqual([1, 2, 10, 11, 12, 0]);
});

test('on bnxt_re, windows that are only advertised are not supported', async () => {
  const statuses = await onCard('bnxt_re', async ({ device }) => {
    const features = await require('rdma-verbs').probe(device);
    const names = ['memoryWindowType1', 'memoryWindowType2', 'localInvalidate', 'sendWithInvalidate'];
    return names.map((name) => features[name].status);
  });
  expect(statuses).toEqual(Array(4).fill('unsupported'));
});

test('on bnxt_re, which refuses without setting errno, the inline limit is found', async () => {
  const result = await onCard('bnxt_re', async ({ device, domain, outcomes }) => ({
    limit: (await require('rdma-verbs').probe(device)).maxInlineBytes,
    settled: await outcomes([96, 97].map(async (maxInlineBytes) => domain.createQueuePair({ maxInlineBytes }))),
  }));
  expect(result).toMatchObject({ limit: 96, settled: ['ok', { message: expect.stringContaining('from 0 to 96') }] });
});

test('on mana, which ignores the inline flag, nothing promises a copy', async () => {
  const result = await onCard('mana', async ({ pair, source, target, outcomes }) => {
    const [a] = pair();
    const write = (options) => a.write(source.slice(0, 8), target.remote(), options);
    return { limit: a.maxInlineBytes, settled: await outcomes([write({ inline: true }), write()]) };
  });
  expect(result).toMatchObject({ limit: 0, settled: [{ message: expect.stringContaining('inline') }, 'ok'] });
});

test('on irdma, where a queue pair cannot be used again, nothing advises that, and trying it says why', async () => {
  const { failure, again } = await onCard('irdma-roce', async ({ pair, source, outcomes }) => {
    const [a, b] = pair();
    const [failure] = await outcomes([a.write(source, source.remote())]);
    const reconnect = async () => {
      a.modify({ state: 'reset' });
      a.connect(b.endpoint);
    };
    return { failure, again: (await outcomes([reconnect()]))[0] };
  });
  expect(failure).toMatchObject({ status: 'remoteAccessError', message: expect.not.stringMatching(/\breset\b/) });
  expect(again).toMatchObject({ ...UNSUPPORTED, message: expect.stringMatching(/(new|another) (queue pair|one)/) });
});

test('on mlx5, a send queue that is too large in bytes names the depth that fits', async () => {
  const { refusal, fits } = await onCard('mlx5-roce', async ({ domain, outcomes }) => {
    const create = (sendDepth) => outcomes([(async () => domain.createQueuePair({ sendDepth, maxInlineBytes: 64 }))()]);
    return { refusal: (await create(20_000))[0], fits: await create(6553) };
  });
  expect(refusal.message).toMatch(/sendDepth.*6,?553/);
  expect(fits).toEqual(['ok']);
});

test('on cxgb4, which can refuse to stop, a request is reported only once the card is done with it', async () => {
  const result = await onCard('cxgb4', async ({ standIn, device, domain, connected, target }) => {
    const completionQueue = device.createCompletionQueue({ mode: 'manual' });
    const [a, b] = await connected({ completionQueue }, {});
    const sink = domain.allocate(8, { remoteWrite: true });
    standIn.hold(a);
    a.batch.read(1, sink, 0, 8, target.remote());
    a.batch.post();
    b.close();
    a.modify({ state: 'error' });
    let done = completionQueue.poll();
    for (; done.count === 0; done = completionQueue.poll()) await completionQueue.ready();
    const status = done.status(0);
    sink.buffer.fill(1);
    await require('node:timers/promises').setTimeout(100);
    return { status, bytes: [...sink.buffer] };
  });
  expect(result).toEqual({ status: 'flushed', bytes: Array(8).fill(1) });
});

describe.each(['irdma-iwarp', 'erdma', 'cxgb4'])('on %s', (card) => {
  test('the probe posts nothing to a queue pair that is not connected', async () => {
    const early = await onCard(card, async ({ standIn, device }) => {
      await require('rdma-verbs').probe(device);
      return standIn.counts().earlyRequests;
    });
    expect(early).toBe(0);
  });

  test('a read into a region without remoteWrite is refused by name, and the connection lives', async () => {
    const settled = await onCard(card, async ({ domain, connected, target, outcomes }) => {
      const [a] = await connected();
      const read = (options) => outcomes([a.read(domain.allocate(8, options), target.remote())]);
      return [...(await read({})), ...(await read({ remoteWrite: true }))];
    });
    expect(settled).toMatchObject([{ message: expect.stringContaining('remoteWrite') }, 'ok']);
  });
});

test('on irdma with a small inline limit, only the first queue pair searches for it', async () => {
  const result = await onCard('irdma-x722', async ({ standIn, domain }) => {
    domain.createQueuePair();
    const before = standIn.calls('ibv_create_qp');
    const { maxInlineBytes } = domain.createQueuePair();
    return { maxInlineBytes, creations: standIn.calls('ibv_create_qp') - before };
  });
  expect(result).toEqual({ maxInlineBytes: 48, creations: 1 });
});
