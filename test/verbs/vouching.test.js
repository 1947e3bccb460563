// Runs in: stand-in
// A failure can overtake earlier requests, so it shows that they succeeded only if it is the peer's refusal.
const { onCard } = require('../stand-in/scenario');

/** Fails the third request of each case, on a queue pair of its own. It gives how the requests ended. */
async function failThird({ standIn, connected, source, target, outcomes }, { cases }) {
  const results = {};
  for (const [name, { earlier = 'write', signalInterval, ...fault }] of Object.entries(cases)) {
    const [a] = await connected({ signalInterval });
    const remote = target.remote();
    const write = () => a.write(source, remote);
    const twoBlocks = { blockBytes: 8, localBlocks: [0, 2], remoteBlocks: [0, 2] };
    const issue = {
      write: () => [write(), write()],
      fetchAdd: () => [a.fetchAdd(remote, 1n), a.fetchAdd(remote, 1n)],
      writeBlocks: () => [a.writeBlocks(source, remote, twoBlocks)],
    }[earlier];
    standIn.failRequest({ queuePair: a, after: 2, ...fault });
    const settled = await outcomes([...issue(), write()]);
    results[name] = settled.map((outcome) => outcome.status ?? outcome.code ?? outcome);
  }
  return results;
}

const refusal = { status: 'remoteAccessError', overtake: true };

test('a promise resolves only if the device vouched for its request', async () => {
  const cases = {
    signaled: { ...refusal, signalInterval: 1 },
    flushed: { ...refusal, flush: true },
    atomics: { ...refusal, earlier: 'fetchAdd' },
    blocks: { ...refusal, earlier: 'writeBlocks' },
    localFailure: { status: 'localProtectionError', overtake: true },
    silence: { status: 'retryExceeded', overtake: true },
    acknowledged: { status: 'remoteAccessError' },
    completed: { status: 'retryExceeded', signalInterval: 1 },
  };
  expect(await onCard('roce', failThird, { cases })).toEqual({
    signaled: ['flushed', 'flushed', 'remoteAccessError'],
    flushed: ['flushed', 'flushed', 'remoteAccessError'],
    atomics: ['flushed', 'flushed', 'remoteAccessError'],
    blocks: ['flushed', 'remoteAccessError'],
    localFailure: ['flushed', 'flushed', 'localProtectionError'],
    silence: ['flushed', 'flushed', 'retryExceeded'],
    acknowledged: ['ok', 'ok', 'remoteAccessError'],
    completed: ['ok', 'ok', 'retryExceeded'],
  });
});

test('on iWARP not even a refusal vouches for earlier writes', async () => {
  expect(await onCard('iwarp', failThird, { cases: { refusal } })).toEqual({
    refusal: ['flushed', 'flushed', 'remoteAccessError'],
  });
});

test('a batch reports each overtaken request as flushed, with the failure as its cause', async () => {
  const seen = await onCard('roce', async ({ standIn, device, pair, source, target }) => {
    const completionQueue = device.createCompletionQueue({ mode: 'manual' });
    const [a] = pair({ completionQueue });
    standIn.failRequest({ after: 2, overtake: true });
    for (const id of [1, 2, 3, 4]) a.batch.write(id, source, 0, 8, target.remote(), 0, { signaled: id !== 2 });
    a.batch.post();
    const done = completionQueue.poll();
    const describe = (index) => [done.id(index), done.status(index), done.error(index)?.cause?.status ?? 'none'];
    return Array.from({ length: done.count }, (_, index) => describe(index));
  });
  expect(seen).toEqual([
    [1, 'flushed', 'retryExceeded'],
    [2, 'flushed', 'retryExceeded'],
    [3, 'retryExceeded', 'none'],
    [4, 'flushed', 'retryExceeded'],
  ]);
});

test('a reset or a close that meets the failure resolves nothing, and the cause does not outlast a reset', async () => {
  const result = await onCard('roce', async ({ standIn, pair, source, target, outcomes }) => {
    async function interruptedBy(interrupt) {
      const [a] = pair();
      standIn.failRequest({ queuePair: a, after: 2, overtake: true });
      const writes = outcomes([0, 1, 2].map(() => a.write(source, target.remote())));
      interrupt(a);
      return { a, statuses: (await writes).map((outcome) => outcome.status ?? outcome) };
    }
    const closed = await interruptedBy((a) => a.close());
    const { a, statuses } = await interruptedBy((a) => a.modify({ state: 'reset' }));
    a.connect(a.endpoint);
    await a.write(source, target.remote());
    const receiving = outcomes([a.receive()]);
    a.modify({ state: 'error' });
    return { closed: closed.statuses, reset: statuses, later: (await receiving)[0].message };
  });
  const overtaken = ['flushed', 'flushed', 'retryExceeded'];
  expect(result).toEqual({
    closed: overtaken,
    reset: overtaken,
    later: expect.stringContaining('was put in the error'),
  });
});
