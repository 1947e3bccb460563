// Runs in: unit
// Values by the thousand, and the decoder against what no encoder makes.
const { isDeepStrictEqual, types } = require('node:util');
const fc = require('fast-check');
const { ANY_RECEIVER, decode, decodeStructure, encode } = require('../../dist/rpc/values');
const { testWithSeeds } = require('../helpers/seeds');
const { startScript } = require('../helpers/processes');
const { useRpc } = require('./peers');

const lab = useRpc({ host: '127.0.0.1', transport: 'tcp' });

const hex = (text) => Buffer.from(text.replaceAll(' ', ''), 'hex');
const decodeAll = (bytes) => decode(bytes, 0, bytes.length, bytes.length);

function bytesOf(value) {
  const payload = encode('value', value, ANY_RECEIVER).keep();
  return Buffer.from(payload.view(0, payload.length));
}

/** Everything about a value that must arrive, as plain data. Jest's own equality looks at neither order nor NaN's bits. */
function describeValue(value) {
  if (typeof value !== 'object' || value === null) return value;
  const kind = Object.prototype.toString.call(value);
  if (ArrayBuffer.isView(value))
    return [kind, Buffer.from(value.buffer, value.byteOffset, value.byteLength).toString('hex')];
  if (types.isArrayBuffer(value)) return [kind, Buffer.from(value).toString('hex')];
  if (types.isDate(value)) return [kind, value.getTime()];
  if (types.isNativeError(value)) return [kind, value.name, value.message, value.code];
  const parts = Symbol.iterator in value ? [...value] : Object.keys(value).flatMap((key) => [key, value[key]]);
  return [kind, ...parts.map(describeValue)];
}

const UNSENDABLE = [() => {}, Symbol('a'), Promise.resolve(), /a/, new WeakSet(), [].keys(), new (class Empty {})()];
const holdsUnsendable = (value) =>
  UNSENDABLE.includes(value) ||
  (typeof value === 'object' &&
    value !== null &&
    !ArrayBuffer.isView(value) &&
    (Symbol.iterator in value ? [...value] : Object.values(value)).some(holdsUnsendable));

const anyText = fc.oneof(
  fc.string(),
  fc.string({ unit: fc.nat(0xffff).map(String.fromCharCode) }),
  fc.string({ unit: 'binary', size: 'large' }),
);
const { anyValue } = fc.letrec((tie) => ({
  leaf: fc.oneof(
    fc.constantFrom(undefined, null, true, false, -0, 2 ** 31, -(2 ** 31), 2 ** 32, -(2 ** 32) - 1),
    ...[fc.double(), fc.maxSafeInteger(), fc.integer(), fc.bigInt(), anyText, fc.date({ noInvalidDate: false })],
    ...[fc.uint8Array(), fc.uint8ClampedArray(), fc.int8Array(), fc.uint16Array(), fc.int16Array(), fc.uint32Array()],
    ...[fc.int32Array(), fc.float32Array(), fc.float64Array(), fc.bigInt64Array(), fc.bigUint64Array()],
    fc.uint8Array().chain(({ buffer }) => fc.constantFrom(buffer, new DataView(buffer, buffer.byteLength >> 1))),
    fc.nat(20_000).map((length) => Uint16Array.from({ length }, (_, index) => index).subarray(1)),
    fc
      .tuple(fc.constantFrom(Error, TypeError), anyText, fc.constantFrom(undefined, 'EIO', 5))
      .map(([Class, message, code]) => Object.assign(new Class(message), { code })),
    fc.constantFrom(...UNSENDABLE),
  ),
  anyValue: fc.oneof(
    { maxDepth: 4 },
    tie('leaf'),
    fc.array(tie('anyValue'), { maxLength: 5 }),
    fc.array(tie('anyValue'), { maxLength: 3 }).map((items) => new Set(items)),
    fc.array(fc.tuple(tie('anyValue'), tie('anyValue')), { maxLength: 3 }).map((entries) => new Map(entries)),
    fc
      .array(
        fc.tuple(fc.oneof(anyText, fc.constantFrom('__proto__', 'constructor', 'toString', '1')), tie('anyValue')),
        { maxLength: 4 },
      )
      .map(Object.fromEntries),
  ),
}));

testWithSeeds(
  'a random value comes back equal, or is a TypeError because a part of it cannot travel',
  25,
  async (seed) => {
    const { client } = await lab.pair();
    const outcomes = { equal: 0, refused: 0 };
    const property = fc.asyncProperty(anyValue, async (value) => {
      const calling = client.call('echo', value);
      if (holdsUnsendable(value)) await expect(calling).rejects.toMatchObject({ name: 'TypeError', notRun: true });
      else expect(isDeepStrictEqual(describeValue(await calling), describeValue(value))).toBe(true);
      outcomes[holdsUnsendable(value) ? 'refused' : 'equal']++;
    });
    await fc.assert(property, { seed, numRuns: 1500 });
    expect([outcomes.equal > 800, outcomes.refused > 50]).toEqual([true, true]);
  },
);

test.each([
  [undefined, 'f7'],
  [[null, true, 23, 24, -1, 65_536], '86 f6 f5 17 1818 20 1a00010000'],
  [1.5, 'fb 3ff8000000000000'],
  [-(2n ** 64n) - 1n, 'c3 49 010000000000000000'],
  [{ a: 'ü' }, 'a1 6161 62c3bc'],
  ['\ud800', 'd81b 82 655574663136 42 00d8'],
  [[Buffer.of(1, 2)], '81 42 0102'],
  [Float32Array.of(1.5), 'd855 44 0000c03f'],
  [new Date(1000), 'c1 01'],
  [new Map([[1, new Set([2])]]), 'd90103 a1 01 d90102 81 02'],
  [Object.assign(new TypeError('m'), { code: 5 }), 'd81b 84 654572726f72 69547970654572726f72 616d 05'],
])('%p is %s, as the protocol says', (value, bytes) => {
  expect(bytesOf(value)).toEqual(hex(bytes));
  expect(describeValue(decodeAll(hex(bytes)))).toEqual(describeValue(value));
});

test("other encoders' integers of 8 bytes and floats of 2 and 4 are read", () => {
  expect(decodeAll(hex('86 1b000000e8d4a51000 fa47c35000 f93e00 f98000 f97c00 f90001'))).toEqual([
    1e12,
    100_000,
    1.5,
    -0,
    Infinity,
    2 ** -24,
  ]);
});

test('both sides have the same limits on depth and counts', () => {
  const nested = (depth, wrap) => Array.from({ length: depth }).reduce(wrap, 0);
  for (const wrap of [
    (inner) => [inner],
    (inner) => ({ inner }),
    (inner) => new Set([inner]),
    (inner) => new Map([[inner, 0]]),
  ]) {
    expect(bytesOf(decodeAll(bytesOf(nested(256, wrap))))).toEqual(bytesOf(nested(256, wrap)));
    expect(() => bytesOf(nested(257, wrap))).toThrow(/value's depth, which is 256/);
  }
  expect(() => bytesOf(Array(2 ** 24))).toThrow(/value's items/);
  expect(() => bytesOf(Array(2 ** 21).fill([]))).toThrow(/value's objects/);
  expect(() => bytesOf(Array(2 ** 16 + 1).fill(new Error()))).toThrow(/value's errors/);
  // Each level has the one below it twice, so it is small in memory and endless on the wire.
  expect(() => bytesOf(nested(60, (inner) => [inner, inner]))).toThrow(/value's objects/);
});

testWithSeeds('garbage and damaged values are decoded or are a protocol error', 25, (seed) => {
  const sendable = anyValue.filter((value) => !holdsUnsendable(value)).map((value) => bytesOf([value]));
  const damaged = fc
    .tuple(sendable, fc.array(fc.tuple(fc.nat(60), fc.nat(255)), { maxLength: 3 }), fc.nat(3))
    .map(([bytes, changes, cut]) => {
      for (const [at, byte] of changes) bytes[at] = byte;
      return bytes.subarray(0, cut === 3 ? bytes.length >> 1 : bytes.length);
    });
  const property = fc.property(fc.oneof(damaged, fc.uint8Array().map(Buffer.from)), fc.nat(3), (bytes, attached) => {
    try {
      decodeStructure(bytes, attached);
    } catch (error) {
      expect(error.code).toBe('ERR_RDMA_PROTOCOL');
    }
  });
  fc.assert(property, { seed, numRuns: 5000 });
  expect({}.admin).toBeUndefined();
});

test('keys that were chosen to collide are refused, and as many others are not', () => {
  const setOf = (shift) => {
    const keys = Array.from({ length: 100_000 }, (_, index) => BigInt(index + 1) << shift);
    return Buffer.concat([hex('d90102'), bytesOf(keys)]);
  };
  expect(decodeAll(setOf(0n)).size).toBe(100_000);
  expect(() => decodeAll(setOf(64n))).toThrow('keys collide');
});

test('a Float16Array is refused by its sender if the receiver has none', () => {
  const halves = Object.defineProperty(new Uint16Array(1), Symbol.toStringTag, { value: 'Float16Array' });
  expect(() => encode('result', [halves], { ...ANY_RECEIVER, features: 0 })).toThrow(
    /result\[0\].*receiver's Node lacks/,
  );
});

test('what is nested, counted or announced past a limit is refused, within a cap on time and memory', async () => {
  function decodeEach(require, { cases }) {
    const { decode } = require('./dist/rpc/values');
    require('node:v8').setFlagsFromString('--expose-gc');
    const collect = require('node:vm').runInNewContext('gc');
    const messages = cases.map(([start, unit, count]) => {
      // Otherwise the peak depends on when the garbage of earlier cases happens to go.
      collect();
      const bytes = Buffer.concat([Buffer.from(start, 'hex'), Buffer.alloc((unit.length / 2) * count, unit, 'hex')]);
      try {
        return void decode(bytes, 0, bytes.length, bytes.length);
      } catch ({ message }) {
        return message;
      }
    });
    const { user, system } = process.cpuUsage();
    const mebibytes = require('./test/helpers/peak-memory').peakMebibytes();
    console.log(JSON.stringify({ messages, seconds: (user + system) / 1e6, mebibytes }));
  }
  const cases = [
    ['', '81', 1e6, 'depth'],
    ['', 'a16161', 1e6, 'depth'],
    ['', 'd9010281', 1e6, 'depth'],
    ['', 'd90103a1', 1e6, 'depth'],
    ['', 'c1', 1e6, 'depth'],
    ['', 'c2', 1e6, 'wrong kind'],
    ['', 'a1', 1e6, 'depth'],
    ['', 'd81b84654572726f72', 1e5, 'depth'],
    ['9affffffff', '00', 100, 'cut short'],
    ['5b0000010000000000', '00', 100, 'cut short'],
    ['7a7fffffff', '00', 100, 'cut short'],
    ['d81b826841747461636865641a3fffffff', '00', 0, "attachment's length"],
    ['9affffffff', '00', 2 ** 24 + 1, 'count of items'],
    ['9affffffff', 'a0', 2 ** 21 + 1, 'count of objects'],
    ['9affffffff', '40', 2 ** 21 + 1, 'count of objects'],
    ['9affffffff', 'd81b84654572726f726060f7', 2 ** 21, 'count of errors'],
    ['9affffffff', 'c24101', 2 ** 22, 'cut short'],
  ];
  const { stdout, stderr } = await startScript(decodeEach, { cases }).done;
  const { messages, seconds, mebibytes } = JSON.parse(stdout);
  expect([stderr, messages]).toEqual(['', cases.map((each) => expect.stringContaining(each[3]))]);
  expect(seconds).toBeLessThan(30);
  expect(mebibytes).toBeLessThan(1024);
});
