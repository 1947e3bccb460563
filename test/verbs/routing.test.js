// Runs in: unit
const fc = require('fast-check');
const { connectError } = require('../../dist/cm/failures');
const { routeTo } = require('../../dist/verbs/address/routing');
const units = require('../../dist/verbs/address/units');
const { testWithSeeds } = require('../helpers/seeds');

const portWith = (gids, more) => ({
  number: 1,
  linkLayer: 'ethernet',
  needsRouteHeader: true,
  lid: 0,
  lidMaskBits: 0,
  gids: gids.map((entry, index) => ({ ...entry, index })),
  ...more,
});
const both = (gid) => ['roceV1', 'roceV2'].map((type) => ({ gid, type }));

test('RoCE v2 over IPv4 on the nearest subnet is preferred', () => {
  const port = portWith([
    ...both('fe80::1'),
    ...both('::ffff:198.51.100.1'),
    ...both('::ffff:192.0.2.1'),
    ...both('2001:db8::1'),
  ]);
  const gids = [...both('fe80::2'), ...both('2001:db8::2'), ...both('::ffff:192.0.2.2')];
  expect(routeTo(port, { lid: 0, gids }, {})).toMatchObject({ gidIndex: 5, gid: '::ffff:192.0.2.2' });
  expect(routeTo(port, { lid: 0, gids: [{ gid: 'fe80::2' }] }, {})).toMatchObject({ gidIndex: 1 });
  expect(routeTo(port, { lid: 0, gids }, { gidIndex: 6 })).toMatchObject({ gidIndex: 6, gid: '2001:db8::2' });
});

testWithSeeds('two peers always pick the same pair of GIDs, or both find none', 2, (seed) => {
  const gid = fc.tuple(
    fc.constantFrom('fe80::', '2001:db8::', '2001:db8:1::', '::ffff:192.0.2.', '::ffff:198.51.100.'),
    fc.integer({ min: 1, max: 9 }),
  );
  const table = fc.uniqueArray(
    fc.record({ gid: gid.map((parts) => parts.join('')), type: fc.constantFrom('roceV1', 'roceV2') }),
    { minLength: 1, selector: JSON.stringify },
  );
  const pick = (ours, theirs) => {
    try {
      const { gidIndex, gid } = routeTo(portWith(ours), { lid: 0, gids: theirs }, {});
      return [ours[gidIndex].gid, ours[gidIndex].type, gid];
    } catch (error) {
      return [error.code];
    }
  };
  const property = fc.property(table, table, (first, second) => {
    // Two hosts never have the same address.
    const others = second.filter(({ gid }) => !first.some((entry) => entry.gid === gid));
    expect(pick(first, others)).toEqual(pick(others, first).reverse());
  });
  fc.assert(property, { seed, numRuns: 300 });
});

test('InfiniBand goes by LID within a subnet, and by GID beyond it', () => {
  const port = portWith([{ gid: 'fec0::1', type: 'infiniband' }], {
    linkLayer: 'infiniband',
    needsRouteHeader: false,
    lid: 1,
  });
  const toward = (gid) => routeTo(port, { lid: 9, gids: gid ? [{ gid }] : [] }, {});
  expect([toward(), toward('fec0::2'), toward('fec0:0:0:1::2')].map(({ lid, gid }) => [lid, gid])).toEqual([
    [9, undefined],
    [9, undefined],
    [9, 'fec0:0:0:1::2'],
  ]);
  expect(() => routeTo(port, { lid: 0, gids: [{ gid: 'fe80::2' }] }, {})).toThrow('no LID');
});

test("timers round up to InfiniBand's codes", () => {
  expect([0, 1, 67, 68, 268, Infinity].map(units.ackTimeoutCodeOf)).toEqual([1, 8, 14, 15, 16, 0]);
  expect([1, 2, 3, 12, 13, 31, 0].map(units.receiverNotReadyDelayOf)).toEqual([
    0.01, 0.02, 0.03, 0.64, 0.96, 491.52, 655.36,
  ]);
  expect([0, 0.64, 0.65, 655.36].map(units.receiverNotReadyCodeOf)).toEqual([1, 12, 13, 0]);
});

test.each([
  ['an InfiniBand refusal for its MTU', { type: 8, status: 26 }, { code: 'ERR_RDMA_REJECTED', reason: 'invalidMtu' }],
  ["the kernel's own timeout", { type: 7, status: -110 }, { code: 'ETIMEDOUT' }],
  ['an iWARP host that does not answer ARP', { type: -1, status: -113 }, { code: 'ETIMEDOUT' }],
  [
    "an iWARP card's refusal with data",
    { type: 8, status: -111, privateData: Buffer.of(1) },
    { code: 'ERR_RDMA_REJECTED' },
  ],
])('%s has its code', (_, event, expected) => {
  const address = { family: 'IPv4', address: '192.0.2.1', port: 1 };
  expect(connectError({ privateData: Buffer.alloc(0), ...event }, address)).toMatchObject(expected);
});
