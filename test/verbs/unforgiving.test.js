// Runs in: stand-in
// What real cards do and Soft-RoCE hides.
const { EINVAL } = require('node:os').constants.errno;
const { onStandIn } = require('../stand-in/scenario');

const STYLES = ['errno', 'negative', 'zero'];
const statuses = (outcomes) => outcomes.map((outcome) => outcome.status ?? outcome);

describe('send slots that only a later completion frees', () => {
  test.each([1, 3, 16])('are enough for any number of promises at depth %i', async (sendDepth) => {
    const result = await onStandIn(
      async ({ pair, source, target }, { sendDepth }) => {
        const [a] = pair({ sendDepth, signalInterval: 1000 });
        const order = [];
        const write = (at) => a.write(source.slice(at, at + 1), target.remote(at)).then(() => order.push(at));
        await Promise.all(Array.from({ length: 256 }, (_, at) => write(at)));
        return { order, bytes: [...target.buffer] };
      },
      { sendDepth },
    );
    const counting = [...Array(256).keys()];
    expect(result).toEqual({ order: counting, bytes: counting });
  });

  test('come back although a batch signals nothing', async () => {
    const bytes = await onStandIn(async ({ device, pair, source, target }) => {
      const completionQueue = device.createCompletionQueue({ mode: 'manual' });
      const [{ batch }] = pair({ completionQueue, sendDepth: 8 });
      for (let at = 0; at < 256; at++) {
        if (batch.available === 0 && !completionQueue.poll().ok(0)) throw new Error('A write failed');
        batch.write(at, source, at, 1, target.remote(), at, { signaled: false });
        batch.post();
      }
      return [...target.buffer];
    });
    expect(bytes).toEqual([...Array(256).keys()]);
  });
});

describe.each(STYLES)('a list that is refused halfway, with a result of %s', (style) => {
  test('settles every send, and claims no success for what did not happen', async () => {
    const { settled, bytes, state } = await onStandIn(
      async ({ standIn, pair, source, target, outcomes }, { style }) => {
        const [a] = pair({ signalInterval: 2 });
        standIn.refusePost(3, style);
        const writes = [1, 2, 3, 4, 5, 6].map((at) => a.write(source.slice(at, at + 1), target.remote(at)));
        return { settled: await outcomes(writes), bytes: [...target.buffer.subarray(1, 7)], state: a.state };
      },
      { style },
    );
    // The third was carried out, but no completion says so.
    expect(statuses(settled)).toEqual(['ok', 'ok', 'flushed', 'refused', 'flushed', 'flushed']);
    expect(Math.abs(settled[3].errno)).toBe(EINVAL);
    expect({ bytes, state }).toEqual({ bytes: [1, 2, 3, 0, 0, 0], state: 'error' });
  });

  test('completes every receive of a batch, in order', async () => {
    const result = await onStandIn(
      async ({ standIn, device, pair, target }, { style }) => {
        const completionQueue = device.createCompletionQueue({ mode: 'manual' });
        const [{ batch }] = pair({ completionQueue, receiveDepth: 4 });
        standIn.refusePost(2, style);
        for (const id of [10, 11, 12, 13]) batch.receive(id, target);
        batch.post();
        await completionQueue.ready();
        const done = completionQueue.poll();
        const seen = Array.from({ length: done.count }, (_, index) => `${done.id(index)} ${done.status(index)}`);
        return { seen, room: batch.availableReceives };
      },
      { style },
    );
    expect(result).toEqual({ seen: ['10 flushed', '11 flushed', '12 refused', '13 flushed'], room: 4 });
  });
});

describe('garbage in a failed completion', () => {
  test('reaches no field of a batch result', async () => {
    const seen = await onStandIn(async ({ device, pair, source, target }) => {
      const completionQueue = device.createCompletionQueue({ mode: 'manual' });
      const [a, b] = pair({ completionQueue });
      b.batch.receive(1, target, 0, 4);
      b.batch.post();
      a.batch.send(2, source, 0, 100);
      a.batch.post();
      const done = completionQueue.poll();
      const fields = [
        'id',
        'status',
        'operation',
        'byteLength',
        'immediate',
        'remoteWrite',
        'invalidatedKey',
        'sender',
      ];
      return [0, 1].map((index) => Object.fromEntries(fields.map((field) => [field, done[field](index)])));
    });
    expect(seen).toEqual([
      { id: 1, status: 'localLengthError', operation: 'receive', byteLength: 0, remoteWrite: false },
      { id: 2, status: 'remoteInvalidRequest', operation: 'send', byteLength: 0, remoteWrite: false },
    ]);
  });

  test('leaves the blame on the request that failed', async () => {
    const settled = await onStandIn(async ({ pair, source, target, outcomes }) => {
      const [a] = pair();
      const remote = target.remote();
      return outcomes([a.write(source, remote), a.read(target, source.remote()), a.fetchAdd(remote, 1n), a.receive()]);
    });
    expect(settled).toMatchObject([
      'ok',
      { status: 'remoteAccessError', operation: 'read', vendorError: 0x88 },
      { status: 'flushed', operation: 'fetchAdd' },
      { status: 'flushed', operation: 'receive' },
    ]);
  });
});

describe('a failed queue pair that completes nothing', () => {
  test('still settles what was pending and what comes later, and works again after a reset', async () => {
    const { before, after, again } = await onStandIn(async ({ pair, source, target, outcomes }) => {
      const [a, b] = pair({ sendDepth: 2 });
      const pending = outcomes([a.receive(target), ...[1, 2, 3, 4].map(() => a.send(source))]);
      await new Promise(setImmediate);
      a.modify({ state: 'error' });
      const before = await pending;
      const after = await outcomes([a.write(source, target.remote()), a.receive(target)]);
      for (const end of [a, b]) end.modify({ state: 'reset' });
      a.connect(b.endpoint);
      b.connect(a.endpoint);
      return { before, after, again: await outcomes([b.receive(target), a.send(source)]) };
    });
    expect(statuses([...before, ...after])).toEqual(Array(7).fill('flushed'));
    expect(again).toEqual(['ok', 'ok']);
  });

  test('does not hold up another on the same completion queue', async () => {
    const settled = await onStandIn(async ({ device, pair, source, target, outcomes }) => {
      const completionQueue = device.createCompletionQueue();
      const [[bad], [good]] = [pair({ completionQueue }), pair({ completionQueue })];
      const remote = target.remote();
      return outcomes([bad.write(source, source.remote()), good.write(source, remote), bad.write(source, remote)]);
    });
    expect(statuses(settled)).toEqual(['remoteAccessError', 'ok', 'flushed']);
  });
});

test('plain requests keep their own remote memory among other kinds and refused arguments', async () => {
  const { first, second } = await onStandIn(async ({ device, domain, pair, source, target }) => {
    const completionQueue = device.createCompletionQueue({ mode: 'manual' });
    const [{ batch }] = pair({ completionQueue });
    const other = domain.allocate(8, { remoteWrite: true });
    const [here, there] = [target.remote(), other.remote()];
    batch.write(0, source, 1, 1, here, 0);
    batch.write(0, source, 2, 1, there, 0, { fence: true });
    batch.write(0, source, 3, 1, here, 1);
    require('node:assert').throws(() => batch.write(0, source, 256, 1, there, 1), RangeError);
    batch.write(0, source, 4, 1, there, 1);
    require('node:assert').throws(() => batch.write(0, source, 0, 1, here, 256), RangeError);
    batch.write(0, source, 5, 1, there, 2);
    batch.post();
    batch.write(0, source, 6, 1, there, 3);
    batch.write(0, source, 7, 1, here, 2);
    batch.post();
    return { first: [...target.buffer.subarray(0, 5)], second: [...other.buffer.subarray(0, 5)] };
  });
  expect({ first, second }).toEqual({ first: [1, 3, 7, 0, 0], second: [2, 4, 5, 6, 0] });
});

test('a failure that is reported ahead of unanswered reads, as on Soft-iWARP, does not make them succeed', async () => {
  const settled = await onStandIn(async ({ standIn, pair, source, target, outcomes }) => {
    const [a] = pair();
    standIn.failRequest({ after: 2, status: 'localOperationError', overtake: true });
    return outcomes([0, 1, 2].map(() => a.read(source, target.remote())));
  });
  expect(statuses(settled)).toEqual(['flushed', 'flushed', 'localOperationError']);
  expect(settled[2].vendorError).toBe(0x88);
});
