// Runs in: simulated, rxe, siw
const fc = require('fast-check');
const { failure, landed, useDevice } = require('../helpers/device');

const lab = useDevice();
const range = (length) => Array.from({ length }, (_, index) => index);

/** What `to` must hold once the blocks have been copied, in order. */
function expected(to, from, blockBytes, toBlocks, fromBlocks) {
  const bytes = Buffer.from(to.buffer);
  toBlocks.forEach((block, index) =>
    from.buffer.copy(bytes, block * blockBytes, fromBlocks[index] * blockBytes, (fromBlocks[index] + 1) * blockBytes),
  );
  return bytes;
}

describe.each([1, 5, 64])('with a send queue of %i', (sendDepth) => {
  test('scattered and neighbouring blocks go where their indices say, both ways', async () => {
    const [a] = await lab.pair({ sendDepth });
    const blockBytes = 700;
    // Every seventh block jumps, and the others follow their neighbour.
    const sources = range(150).map((index) => (index + 13 * Math.floor(index / 7)) % 200);
    const targets = fc.sample(fc.shuffledSubarray(range(30), { minLength: 30 }), { seed: sendDepth, numRuns: 1 })[0];
    const scattered = range(150).map((index) => targets[Math.floor(index / 5)] * 6 + (index % 5));
    const [source, written, read] = [
      lab.random(200 * blockBytes, { remoteRead: true }),
      lab.target(200 * blockBytes),
      lab.target(200 * blockBytes),
    ];
    const wanted = expected(written, source, blockBytes, scattered, sources);

    await Promise.all([
      a.writeBlocks(source, written.remote(), {
        blockBytes,
        localBlocks: sources,
        remoteBlocks: Uint16Array.from(scattered),
      }),
      a.readBlocks(read, source.remote(), {
        blockBytes,
        localBlocks: BigInt64Array.from(scattered, BigInt),
        remoteBlocks: sources,
      }),
    ]);
    expect([written.buffer.equals(wanted), read.buffer.equals(wanted)]).toEqual([true, true]);
  });
});

test('blocks count from the start of a slice, a list that is left out is 0, 1, 2, and an empty one resolves', async () => {
  const [a] = await lab.pair();
  const [source, target] = [lab.random(100), lab.target(100)];
  await a.writeBlocks(source.slice(3), target.remote(5), { blockBytes: 10, localBlocks: [8, 1] });
  await a.writeBlocks(source, target.remote(), { blockBytes: 10, localBlocks: [], remoteBlocks: [] });
  await landed(a);
  const parts = [Buffer.alloc(5), source.buffer.subarray(83, 93), source.buffer.subarray(13, 23), Buffer.alloc(75)];
  expect(target.buffer).toEqual(Buffer.concat(parts));
});

test('a list may be changed once the call has returned, and what is issued later follows all of it', async () => {
  const [a, b] = await lab.pair({ sendDepth: 4 });
  const [source, target] = [lab.random(64 * 16), lab.target(64 * 16)];
  const remoteBlocks = range(64).reverse();
  const wanted = expected(target, source, 16, remoteBlocks, range(64));
  const seen = b.receive().then(() => Buffer.from(target.buffer));
  const writing = a.writeBlocks(source, target.remote(), { blockBytes: 16, remoteBlocks });
  remoteBlocks.fill(0);
  await Promise.all([writing, a.send([])]);
  expect(await seen).toEqual(wanted);
});

test('one bad index refuses the whole list before anything is posted', async () => {
  const [a] = await lab.pair();
  const [source, target] = [lab.random(105), lab.target(55)];
  const good = { blockBytes: 10, localBlocks: [0, 1, 2], remoteBlocks: [0, 1, 2] };
  for (const [options, name, message] of [
    [{ localBlocks: [0, 1, 10] }, 'RangeError', /localBlocks\[2\].* 10 whole blocks.* received 10/],
    [{ remoteBlocks: Int32Array.of(0, 5, 1) }, 'RangeError', /remoteBlocks\[1\].* 5 whole blocks/],
    [{ remoteBlocks: [0, -1, 1] }, 'RangeError', /remoteBlocks\[1\]/],
    [{ localBlocks: Float64Array.of(0, 0.5, 1) }, 'RangeError', /localBlocks\[1\]/],
    [{ localBlocks: [0, '1', 2] }, 'TypeError', /localBlocks\[1\]/],
    [{ localBlocks: [0, 1] }, 'RangeError', /length of remoteBlocks/],
    [{ localBlocks: new Uint8Array(2 ** 22 + 1) }, 'RangeError', /4194304/],
    [{ localBlocks: '012' }, 'TypeError', /localBlocks/],
    [{ localBlocks: undefined, remoteBlocks: undefined }, 'TypeError', /localBlocks or remoteBlocks/],
    [{ blockBytes: 0 }, 'RangeError', /blockBytes/],
    [{ blockSize: 10 }, 'TypeError', /blockSize/],
    [{ signal: AbortSignal.abort() }, 'AbortError', /aborted/],
  ]) {
    const error = await failure(a.writeBlocks(source, target.remote(), { ...good, ...options }));
    expect([error.name, error.message]).toEqual([name, expect.stringMatching(message)]);
  }
  await landed(a);
  expect(target.buffer).toEqual(Buffer.alloc(55));
});

test('a refused key rejects the list once, and all that follows it', async () => {
  const [a] = await lab.pair({ sendDepth: 4 });
  const [local, closed] = [lab.target(400), lab.domain.allocate(400)];
  const options = { blockBytes: 4, remoteBlocks: range(100).reverse() };
  const errors = await Promise.all([1, 2].map(() => failure(a.readBlocks(local, closed.remote(), options))));
  expect(errors).toMatchObject([{ operation: 'read' }, { operation: 'read' }]);
  expect(a.state).toBe('error');
});
