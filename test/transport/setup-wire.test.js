// Runs in: unit
// The examples of docs/setup-protocol.md are what the library writes and reads.
const messages = require('../../dist/transport/meeting/messages');
const { encodeRefusal } = require('../../dist/transport/protocol');
const { codeOf } = require('../helpers/manual');

const { decodeCards, decodeMessage, decodeOffer, decodeRequest, encode } = messages;
const [, examples] = codeOf('docs/setup-protocol.md', '');
const vectors = examples
  .split(/^\S.*\n/m)
  .slice(1)
  .map((digits) => Buffer.from(digits.replace(/\s/g, ''), 'hex'));

const gidOf = (last) => ({ type: 'roceV2', gid: `::ffff:192.0.2.${last}` });
const card = { kind: 'roce', isNear: true, gigabits: 100, lid: 0, listeningPort: 0, name: 'mlx5_0', gids: [gidOf(1)] };
const cards = { secret: Buffer.alloc(16, 0xcd), mayStay: true, isShared: false, cards: [card] };
const offer = (queuePairNumber, sequenceNumber, mtuBytes, last, data) => ({
  ...{ queuePairNumber, sequenceNumber, mtuBytes, lid: 0, responderDepth: 16 },
  ...{ gid: gidOf(last), privateData: Buffer.from(data) },
});
const request = { card: 0, cardGid: 0, trafficClass: 0, ...offer(17, 0xab_cdef, 4096, 2, 'hi') };
const acceptance = offer(18, 7, 1024, 1, '');

function bodyAfterNumber(bytes) {
  const { body } = decodeMessage(bytes);
  body.number(4);
  return body;
}

test('each message is written as its example', () => {
  expect([
    encode.hello(Buffer.alloc(16, 0xab)),
    encode.cards(cards),
    encode.request(1, request),
    encode.acceptance(1, acceptance),
    encode.refusal(1, encodeRefusal(8, 'no', 196)),
    encode.goodbye(1),
    encode.stay(),
  ]).toEqual(vectors);
});

test('the examples are read, and each that is cut short is refused', () => {
  const readers = [
    [vectors[1], (bytes) => decodeCards(decodeMessage(bytes).body), cards],
    [vectors[2], (bytes) => decodeRequest(bodyAfterNumber(bytes)), request],
    [vectors[3], (bytes) => decodeOffer(bodyAfterNumber(bytes)), acceptance],
  ];
  for (const [bytes, read, value] of readers) {
    expect(read(bytes)).toEqual(value);
    for (let length = 8; length < bytes.length; length++) {
      const short = Buffer.from(bytes.subarray(0, length));
      short.writeUInt16BE(length - 8, 6);
      expect(() => read(short)).toThrow(expect.objectContaining({ code: 'ERR_RDMA_PROTOCOL' }));
    }
  }
});
