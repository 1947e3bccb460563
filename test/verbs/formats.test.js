// Runs in: unit
// Fixed vectors: what users have stored or exchanged in these forms must stay readable.
const { readFileSync } = require('node:fs');
const { endianness } = require('node:os');
const fc = require('fast-check');
const {
  featureNames,
  packFeatures,
  privateDataLimits,
  RemoteMemory,
  sharedFeatures,
  unpackFeatures,
} = require('rdma-verbs');
const { decodeAddress, encodeAddress, infinibandAddress, ipAddress } = require('../../dist/cm/socket-address');
const { readEndpoint } = require('../../dist/verbs/address/endpoint');
const { HEADER_PATH, layoutHeader } = require('../../scripts/generate-layout');
const { testWithSeeds } = require('../helpers/seeds');

const hex = (text) => Buffer.from(text.replaceAll(' ', ''), 'hex');

describe('remote memory', () => {
  const fields = { address: 0xfedc_ba98_7654_3210n, key: 0x8000_0001, length: 2 ** 32 + 5 };
  const bytes = hex('fedcba9876543210 80000001 0000000100000005');
  const json = '{"address":"0xfedcba9876543210","key":2147483649,"length":4294967301}';

  test('has these bytes and this JSON', () => {
    expect(new RemoteMemory(fields).toBytes()).toEqual(bytes);
    expect(JSON.stringify(new RemoteMemory(fields))).toBe(json);
    expect({ ...RemoteMemory.fromBytes(Buffer.concat([bytes, Buffer.alloc(9, 1)])) }).toEqual(fields);
    expect({ ...RemoteMemory.fromJSON(JSON.parse(json)) }).toEqual(fields);
    expect({
      ...RemoteMemory.fromJSON({ address: ' 0XFEDCBA9876543210 ', key: '0x80000001', length: '4294967301' }),
    }).toEqual(fields);
  });

  test('slices beyond 4 GiB, and refuses what is out of range', () => {
    expect({ ...new RemoteMemory(fields).slice(2 ** 32 + 1) }).toEqual({
      ...fields,
      address: fields.address + 2n ** 32n + 1n,
      length: 4,
    });
    expect(() => new RemoteMemory(fields).slice(0, 2 ** 33)).toThrow('end');
    expect(() => RemoteMemory.fromBytes(bytes.subarray(1))).toThrow('at least 20');
    expect(() => RemoteMemory.fromBytes(Buffer.alloc(20, 0xff))).toThrow('length');
    expect(() => new RemoteMemory({ ...fields, address: 2n ** 64n - 1n })).toThrow('address space');
    expect(() => new RemoteMemory({ ...fields, address: 2 ** 60 })).toThrow('address');
  });
});

test('a version 1 endpoint is read whole, with fields added later ignored', () => {
  const stored =
    '{"version":1,"type":"ud","queuePairNumber":17,"sequenceNumber":99,"lid":3,"gid":"::ffff:192.0.2.1","gids":' +
    '[{"gid":"::ffff:192.0.2.1","type":"roceV2"}],"mtuBytes":1024,"responderDepth":16,"queueKey":7,"later":true}';
  expect(readEndpoint(JSON.parse(stored))).toEqual({
    ...{ type: 'ud', queuePairNumber: 17, sequenceNumber: 99, lid: 3, mtuBytes: 1024, responderDepth: 16, queueKey: 7 },
    gids: [{ gid: '::ffff:192.0.2.1', type: 'roceV2' }],
  });
  for (const gid of [' FE80:0000:0000:0000:0000:0000:0000:0001 ', '[fe80::1]', '0xFE800000000000000000000000000001']) {
    expect(readEndpoint({ queuePairNumber: 1, gid }).gids).toEqual([{ gid: 'fe80::1' }]);
  }
});

describe('a feature set', () => {
  test('has these bytes, and ignores unknown bits and padding', () => {
    expect(packFeatures(['send', 'read', 'fetchAdd', 'readV2'])).toEqual(hex('01 03 05 01 40'));
    expect(unpackFeatures(hex('01 05 05 01 c0 ff ff 00 00'))).toEqual(['send', 'read', 'fetchAdd', 'readV2']);
    expect(unpackFeatures(hex('01 01 02 ff'))).toEqual(['write']);
    expect(() => unpackFeatures(hex('01 03 05'))).toThrow('at least 5');
    expect(() => unpackFeatures(Buffer.alloc(56))).toThrow('version');
    expect(() => packFeatures('send')).toThrow('array of names');
  });

  testWithSeeds('can be any subset, and two share their intersection', 1, (seed) => {
    const subset = fc.subarray([...featureNames]);
    const property = fc.property(subset, subset, (ours, theirs) => {
      expect(unpackFeatures(packFeatures(ours))).toEqual(ours);
      expect(sharedFeatures(ours, packFeatures(theirs))).toEqual(ours.filter((name) => theirs.includes(name)));
    });
    fc.assert(property, { seed });
  });
});

test('socket addresses have the layouts of sockaddr_ib, sockaddr_in and sockaddr_in6', () => {
  const family = (number) => (endianness() === 'LE' ? `${number}00` : `00${number}`);
  const vectors = [
    [
      infinibandAddress('fe80::2:c903:1:2', 0x8001, 0x013f_1234n),
      `${family('1b')} 8001 00000000 fe80000000000000 0002c90300010002 00000000013f1234 ffffffffffffffff 0000000000000000`,
    ],
    [ipAddress('192.0.2.1', 7174), `${family('02')} 1c06 c0000201 0000000000000000`],
    [ipAddress('2001:DB8:0::1', 1), `${family('0a')} 0001 00000000 20010db8000000000000000000000001 00000000`],
  ];
  for (const [address, bytes] of vectors) {
    expect(encodeAddress(address)).toEqual(hex(bytes));
    expect(decodeAddress(Buffer.concat([hex(bytes)], 128))).toEqual(address);
  }
});

test('native InfiniBand addressing has all 92 bytes of private data, and IP addressing 56', () => {
  const limitOf = (options) => privateDataLimits({ transport: 'infiniband' }, options).connect;
  const native = { addressing: 'infiniband' };
  expect([{}, native, { datagram: true }, { ...native, datagram: true }].map(limitOf)).toEqual([56, 92, 180, 216]);
});

test("the addon's ring layout is generated from the TypeScript one", () => {
  expect(readFileSync(HEADER_PATH, 'utf8')).toBe(layoutHeader());
});
