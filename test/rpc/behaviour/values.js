const { randomBytes } = require('node:crypto');
const { hashOf } = require('../peers');

class Point {
  x = 1;
  #hidden = 2;
  norm() {
    return this.x + this.#hidden;
  }
}

module.exports = (lab) => {
  test('each kind arrives as it was sent, alone and at depth', async () => {
    const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
    const { client } = await lab.pair({ methods: { sum, sumOf: ({ numbers }) => sum(numbers) } });
    expect(await client.call('sum', Float32Array.of(1.5, 2.5))).toBe(4);
    expect(await client.call('sumOf', { numbers: Float32Array.of(1.5, 2.5) })).toBe(4);
    const values = [
      ...[undefined, null, true, 0, -0, NaN, -Infinity, 0.1, 2 ** 53, -(2n ** 70n), '', 'größe 😀', '\ud800'],
      ...[[1, [undefined]], { a: undefined }, new Date(1e12), new Map([[{ a: 1 }, new Set([2])]])],
      ...[
        Buffer.of(1),
        Uint16Array.of(1, 0x202, 3).subarray(1, 2),
        BigInt64Array.of(-1n),
        new Float64Array(5000).fill(0.5),
      ],
    ];
    expect(await Promise.all(values.map((value) => client.call('echo', value)))).toEqual(values);
    expect(await client.call('echo', { values })).toEqual({ values });

    const { buffer } = Uint8Array.of(1, 2, 3);
    const error = Object.assign(new RangeError('Too far'), { code: 'EFAR', path: '/secret' });
    const got = await client.call('echo', [buffer, new DataView(buffer, 1), new Uint8Array(buffer), error]);
    expect([[...new Uint8Array(got[0])], got[1].getUint16(0), Buffer.isBuffer(got[2])]).toEqual([
      [1, 2, 3],
      0x203,
      true,
    ]);
    expect([got[3].name, got[3].message, { ...got[3] }]).toEqual(['RangeError', 'Too far', { code: 'EFAR' }]);
  });

  test('another object travels as its toJSON or its fields, and __proto__ is a plain key', async () => {
    const { client } = await lab.pair();
    expect(await client.call('echo', [new Point(), new URL('http://example.com/a')])).toEqual([
      { x: 1 },
      'http://example.com/a',
    ]);
    const odd = await client.call('echo', JSON.parse('{"__proto__":{"admin":true}}'));
    expect([Object.keys(odd), odd.admin]).toEqual([['__proto__'], undefined]);
  });

  test('what cannot travel is a TypeError with its path, and nothing runs', async () => {
    const run = jest.fn();
    const { client } = await lab.pair({ methods: { run } });
    const cycle = { list: [] };
    cycle.list.push(cycle);
    const opaque = new (class Opaque {})();
    const wrong = [() => {}, Symbol(), Promise.resolve(), [].values(), /a/, new Blob([]), new WeakMap(), opaque];
    for (const [value, path] of [...wrong.map((value) => [value, '']), [cycle, '.list[0]']]) {
      const error = await client.call('run', { 'a b': [new Map([['key', value]])] }).catch((error) => error);
      expect([error.name, error.notRun]).toEqual(['TypeError', true]);
      expect(error.message).toContain(`argument["a b"][0].get("key")${path} to be`);
    }
    expect(run).not.toHaveBeenCalled();
  });

  test('bytes may change once they are handed over, and arrive in a buffer that holds nothing else', async () => {
    const reused = Buffer.alloc(100_000);
    const fill = (byte) => (process.nextTick(() => reused.fill(0)), { bytes: reused.fill(byte) });
    const { client } = await lab.pair({ methods: { fill } });
    for (const length of [0, 1, 16, 16_384, 16_385, 100_000]) {
      const bytes = randomBytes(length);
      const expected = [hashOf(bytes), 0, length, '[object ArrayBuffer]'];
      const calls = [client.call('echo', bytes), client.call('echo', ['odd', bytes]).then((list) => list[1])];
      bytes.fill(0);
      for (const got of await Promise.all(calls)) {
        expect([hashOf(got), got.byteOffset, got.buffer.byteLength, String(got.buffer)]).toEqual(expected);
      }
    }
    expect((await client.call('fill', 7)).bytes.equals(Buffer.alloc(100_000, 7))).toBe(true);
  });
};
