// Runs in: unit
const fc = require('fast-check');
const { byteLengthOf, decode, encode } = require('../../dist/fabric/layout');
const { decodePathReply, PATH_REPLY_BYTES } = require('../../dist/fabric/path-record');
const { readAgentCounters } = require('../../dist/fabric/remote-counters');
const wire = require('../../dist/fabric/wire');
const { testWithSeeds } = require('../helpers/seeds');

const bytes = (minLength, maxLength = minLength) =>
  fc.uint8Array({ minLength, maxLength, size: 'max' }).map((array) => Buffer.from(array));
const LAYOUTS = Object.entries(wire).filter(([, value]) => Array.isArray(Object.values(value)[0]));

describe.each(LAYOUTS)('%s', (_, layout) => {
  const length = byteLengthOf(layout);

  testWithSeeds('random bytes decode as a string of bits would, and encode back', 6, (seed) => {
    const property = fc.property(bytes(length), bytes(length), (datagram, other) => {
      const bits = [...datagram].map((byte) => byte.toString(2).padStart(8, '0')).join('');
      const slices = Object.entries(layout).map(([name, [at, width]]) => [
        name,
        BigInt(`0b${bits.slice(at, at + width)}`),
      ]);
      const values = decode(layout, datagram);
      expect(values).toEqual(Object.fromEntries(slices));
      // Fields that overlapped would spoil each other here.
      expect(decode(layout, encode(layout, values, other))).toEqual(values);
      expect(encode(layout, values, Buffer.from(datagram)).equals(datagram)).toBe(true);
    });
    fc.assert(property, { seed, numRuns: 100 });
  });

  testWithSeeds('truncated bytes never decode as zeros', 6, (seed) => {
    const refused = (datagram) => expect(() => decode(layout, datagram)).toThrow(/out of range|outside buffer bounds/);
    fc.assert(fc.property(bytes(0, length - 1), refused), { seed, numRuns: 100 });
  });
});

testWithSeeds('a random path reply gives a usable path or a management error', 6, (seed) => {
  const property = fc.property(bytes(PATH_REPLY_BYTES, 256), fc.nat(7), (reply, mtuCode) => {
    reply[110] = 0x80 | mtuCode;
    if (mtuCode < 1 || mtuCode > 5) return void expect(() => decodePathReply(reply)).toThrow(`MTU code ${mtuCode}`);
    const path = decodePathReply(reply);
    expect(path).toMatchObject({
      destinationLid: reply.readUInt16BE(96),
      sourceLid: reply.readUInt16BE(98),
      flowLabel: (reply.readUInt32BE(100) >> 8) & 0xfffff,
      hopLimit: reply[103],
      trafficClass: reply[104],
      reversible: reply[105] >= 0x80,
      pkey: reply.readUInt16BE(106),
      serviceLevel: reply[109] & 0xf,
      mtuBytes: 128 << mtuCode,
      preference: reply[113],
    });
    expect(JSON.parse(JSON.stringify(path))).toStrictEqual({ ...path });
  });
  fc.assert(property, { seed, numRuns: 500 });
});

testWithSeeds('whatever an agent replies, only the counters that it claims are reported', 6, async (seed) => {
  const property = fc.asyncProperty(bytes(192), async (data) => {
    const raw = await readAgentCounters(async (_, layout) => decode(layout, data));
    const claims = (bit) => (data.readUInt16BE(2) & (1 << bit)) !== 0;
    const extended = claims(9) || claims(10);
    const wideErrors = extended && ((data.readUInt32BE(4) >>> 5) & 2) !== 0;
    expect(raw['PortCounters.PortRcvData']).toBe(BigInt(data.readUInt32BE(28)));
    expect('PortCounters.PortXmitWait' in raw).toBe(claims(12));
    expect('PortCounters.QP1Dropped' in raw).toBe(claims(15));
    expect(raw['PortCountersExtended.PortMulticastRcvPkts']).toBe(claims(9) ? data.readBigUInt64BE(64) : undefined);
    expect(raw['PortCountersExtended.PortRcvData']).toBe(extended ? data.readBigUInt64BE(16) : undefined);
    expect(raw['PortCountersExtended.VL15Dropped']).toBe(wideErrors ? data.readBigUInt64BE(160) : undefined);
  });
  await fc.assert(property, { seed, numRuns: 500 });
});
