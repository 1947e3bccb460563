// Runs in: unit
// These bytes are version 1, as docs/socket-protocol.md gives it. No later release may change them.
const fc = require('fast-check');
const { RemoteMemory } = require('rdma-verbs');
const channelHeader = require('../../dist/net/groups/channel-header');
const { quote, wordAt } = require('../../dist/support');
const frames = require('../../dist/transport/protocol/frames');
const {
  decodeHello,
  decodeRedirect,
  decodeRefusal,
  encodeRedirect,
  encodeHello,
  encodeRefusal,
  RefusalCode,
} = require('../../dist/transport/protocol/hello');
const { testWithSeeds } = require('../helpers/seeds');

const hex = (text) => Buffer.from(text.replaceAll(' ', ''), 'hex');
const PROTOCOL_ERROR = expect.objectContaining({ code: 'ERR_RDMA_PROTOCOL' });
const HELLO = hex('52445653 01 27 0103070000 10 02 0000 00000002 00007f0000001000 00000abc 000000000001c000 6869');
const CHANNEL = hex('0102030405060708 0000000000000009 02 08 02 6462');
const hello = {
  features: ['send', 'write', 'read'],
  frames: 16,
  window: new RemoteMemory({ address: 0x7f0000001000n, key: 0xabc, length: 114_688 }),
  channelHeaderLength: 0,
  handshakeLength: 2,
  opening: Buffer.from('hi'),
};
const patched = (bytes, at, text) => Buffer.from(bytes).fill(hex(text), at, at + text.length / 2);

test('a hello, with and without padding', () => {
  expect(encodeHello(hello, 56)).toEqual({ bytes: HELLO, taken: 2 });
  expect(decodeHello(HELLO)).toEqual(hello);
  expect(decodeHello(Buffer.concat([HELLO], 56))).toEqual(hello);
  expect(encodeHello({ ...hello, opening: Buffer.alloc(99) }, 56)).toMatchObject({ bytes: { length: 56 }, taken: 17 });
});

test('a hello with more features and fields than this release knows', () => {
  const later = Buffer.concat([hex('52445653 01 2a 0104070000ff'), HELLO.subarray(11, 39), hex('ffff 6869')]);
  expect(decodeHello(later)).toEqual(hello);
});

test.each([
  [0, '00', /does not speak/],
  [4, '02', /speaks version 2/],
  [5, '26', /header length is 38/],
  [5, 'ff', /header length is 255/],
  [6, '02', /cannot be read/],
  [11, '03', /frame credit is 3/],
  [12, '03', /opening bytes is 3/],
  [13, '0401', /channel header length is 1025/],
  [15, '00010001', /handshake length is 65537/],
  [31, '0000000000000fff', /window size is 4095/],
  [31, '0000000000800001', /window size is 8388609/],
])('a hello with byte %i set to %s is refused', (at, bytes, message) => {
  expect(() => decodeHello(patched(HELLO, at, bytes))).toThrow(message);
});

test('a refusal', () => {
  const bytes = hex('52445653 01 08 04 04 66756c6c');
  expect(RefusalCode).toEqual({
    Application: 1,
    Protocol: 2,
    Version: 3,
    Busy: 4,
    Retry: 5,
    Redirect: 6,
    NoRoom: 7,
    NoRoute: 8,
  });
  expect(encodeRefusal(RefusalCode.Busy, 'full', 148)).toEqual(bytes);
  expect(decodeRefusal(Buffer.concat([bytes], 148))).toEqual({ code: 4, reason: 'full' });
  expect(decodeRefusal(encodeRefusal(1, '€'.repeat(99), 148)).reason).toBe('€'.repeat(46));
  for (let length = 0; length < bytes.length; length++)
    expect(decodeRefusal(bytes.subarray(0, length))).toBeUndefined();
});

test('a hello with an affinity, and the redirect that may answer it', () => {
  const request = Buffer.concat([hex('52445653 01 2b'), HELLO.subarray(6, 39), hex('01020304 6869')]);
  expect(encodeHello({ ...hello, affinity: 0x01020304 }, 56).bytes).toEqual(request);
  expect(decodeHello(request)).toEqual({ ...hello, affinity: 0x01020304 });
  const redirect = hex('52445653 01 0a 06 00 1c85');
  expect(encodeRedirect(7301)).toEqual(redirect);
  expect(decodeRedirect(Buffer.concat([redirect], 148))).toBe(7301);
  expect(() => decodeRedirect(patched(redirect, 8, '0000'))).toThrow(/port to go to is 0/);
  expect(() => decodeRedirect(patched(redirect, 5, '08'))).toThrow(/header length is 8/);
});

test('a frame', () => {
  const bytes = Buffer.alloc(8);
  expect(frames.FrameType).toEqual({
    Credit: 1,
    Data: 2,
    Written: 3,
    End: 4,
    Close: 5,
    Widen: 129,
    Window: 130,
    Moved: 131,
  });
  frames.writeFrameHeader(bytes, 0, frames.FrameType.Written, 57_344, frames.grantOf(200, 70_000));
  expect(bytes).toEqual(hex('03 00e000 c8 011170'));
  const [word, grant] = [wordAt(bytes, 0), wordAt(bytes, 4)];
  expect([word, frames.framesIn(grant), frames.bytesIn(grant)]).toEqual([0x0300e000, 200, 70_000]);
});

test('a verdict', () => {
  const bytes = hex('00 0000 01 00000002 ee 6f6b');
  expect(frames.encodeVerdict(0, hex('ee'), Buffer.from('ok'))).toEqual(bytes);
  expect(frames.decodeVerdict(bytes)).toEqual({ code: 0, channelHeaderLength: 1, bodyLength: 2 });
  expect(() => frames.decodeVerdict(hex('00000000 00010001'))).toThrow(PROTOCOL_ERROR);
  expect(() => frames.decodeVerdict(hex('01000000 00000401'))).toThrow(PROTOCOL_ERROR);
});

test('a channel header', () => {
  const stamp = { instance: 0x0102030405060708n, sequence: 9n };
  const request = { ...stamp, channel: 2, count: 8, group: 'db' };
  expect(channelHeader.encodeChannelRequest(request)).toEqual(CHANNEL);
  expect(channelHeader.encodeStamp(stamp)).toEqual(CHANNEL.subarray(0, 16));
  expect(channelHeader.decodeChannelRequest(Buffer.concat([CHANNEL, hex('ff')]))).toEqual(request);
});

test.each([
  [16, '08', /channel ID is 8/],
  [17, '00', /channel count is 0/],
  [17, '41', /channel count is 65/],
  [18, '00', /ID length is 0/],
  [18, '03', /ID length is 3/],
  [19, 'ff', /not UTF-8/],
])('a channel header with byte %i set to %s is refused', (at, bytes, message) => {
  expect(() => channelHeader.decodeChannelRequest(patched(CHANNEL, at, bytes))).toThrow(message);
});

describe.each([
  ['hello', HELLO, decodeHello],
  ['channel header', CHANNEL, channelHeader.decodeChannelRequest],
])('a damaged %s', (_, sound, decode) => {
  testWithSeeds('is read, or is a protocol error', 1, (seed) => {
    const place = fc.nat(sound.length);
    const property = fc.property(fc.array(fc.tuple(place, fc.nat(255))), place, (changes, cut) => {
      const bytes = Buffer.from(sound);
      for (const [at, value] of changes) bytes[at] = value;
      for (const damaged of [bytes, bytes.subarray(0, cut)]) {
        try {
          decode(damaged);
        } catch (error) {
          expect(error).toEqual(PROTOCOL_ERROR);
        }
      }
    });
    fc.assert(property, { seed, numRuns: 1000 });
  });
});

test("a peer's text cannot steer a terminal", () => {
  expect(quote('a\n\x1b\x9b\u202eé')).toBe('"a\\n\\u001b\\u{9b}\\u{202e}é"');
});
