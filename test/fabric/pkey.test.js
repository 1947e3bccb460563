// Runs in: unit
const fabric = require('../../dist/fabric');
const { onePort, useSysfsTrees } = require('../helpers/sysfs-tree');

const { canCommunicate, findPkeyIndex, formatPkey, isFullMember, parsePkey, readPkeyTable, samePartition } = fabric;
const sysfsOf = useSysfsTrees();

const KEYS = Array.from({ length: 65_536 }, (_, key) => key);
const limited = (key) => key % 0x8000;
const full = (key) => limited(key) + 0x8000;
const VALID = KEYS.filter((key) => limited(key) !== 0);
const breaking = (keys, rule) => keys.filter((key) => !rule(key));

describe('over all 65,536 values', () => {
  test('printing and parsing agree', () => {
    expect(breaking(KEYS, (key) => /^0x[0-9a-f]{4}$/.test(formatPkey(key)) && Number(formatPkey(key)) === key)).toEqual(
      [],
    );
    const forms = (key) => [key, `${key}`, formatPkey(key), ` 0X${key.toString(16).toUpperCase()} `];
    expect(breaking(VALID, (key) => forms(key).every((form) => parsePkey(form) === key))).toEqual([]);
  });

  test('the top bit is membership', () => {
    expect(breaking(KEYS, (key) => isFullMember(key) === key >= 0x8000)).toEqual([]);
  });

  test('"same partition" ignores membership, and only membership', () => {
    expect(breaking(VALID, (key) => samePartition(key, full(key)) && samePartition(key, limited(key)))).toEqual([]);
    const neighbours = (key) => Array.from({ length: 15 }, (_, bit) => key ^ (1 << bit));
    const apart = (key) => neighbours(key).every((other) => !samePartition(key, other) && !canCommunicate(key, other));
    expect(breaking(KEYS, apart)).toEqual([]);
  });

  test('talking needs at least one full member', () => {
    expect(breaking(VALID, (key) => canCommunicate(key, full(key)) && canCommunicate(full(key), key))).toEqual([]);
    expect(breaking(VALID, (key) => canCommunicate(key, limited(key)) === key >= 0x8000)).toEqual([]);
  });

  test('either form finds either entry, and the full one first', () => {
    const finds = (key) =>
      findPkeyIndex([0, limited(key)], key) === 1 &&
      findPkeyIndex([0x8000, full(key)], key) === 1 &&
      findPkeyIndex([limited(key), 0, full(key)], key) === 2 &&
      findPkeyIndex([0, 0x8000, key ^ 1], key) === undefined;
    expect(breaking(VALID, finds)).toEqual([]);
  });
});

test.each([0x0000, 0x8000])('%d names no partition', (key) => {
  expect(() => parsePkey(key)).toThrow(RangeError);
  expect(() => findPkeyIndex([key], key)).toThrow(RangeError);
  expect([samePartition(key, key), canCommunicate(key, 0x8000)]).toEqual([false, false]);
});

test.each([-1, 0x10000, 1.5, NaN, '', 'ffff', '0x', '1e3', null])('%p is refused', (key) => {
  expect(() => parsePkey(key)).toThrow(/Expected pkey/);
});

describe('readPkeyTable', () => {
  test('keeps positions, past index 9 too', async () => {
    const table = [0xffff, 0, 0x0010, 0, 0, 0, 0, 0, 0, 0, 0x8010, 0x8001];
    const sysfs = sysfsOf({ mlx5_0: onePort({ pkeys: table.map(formatPkey) }) });
    expect(await readPkeyTable({ sysfs })).toEqual(table);
  });

  test('says that iWARP has none', async () => {
    await expect(readPkeyTable({ sysfs: sysfsOf({ siw0: onePort() }) })).rejects.toMatchObject({
      code: 'ERR_RDMA_UNSUPPORTED',
      feature: 'partitions',
    });
  });

  test('names an entry that is no key', async () => {
    const sysfs = sysfsOf({ mlx5_0: onePort({ pkeys: ['0xffff', ''] }) });
    await expect(readPkeyTable({ sysfs })).rejects.toThrow('pkeys/1 does not hold a P_Key');
  });
});
