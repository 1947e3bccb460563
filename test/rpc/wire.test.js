// Runs in: unit
// Speaks docs/rpc-protocol.md by hand, over TCP, and breaks it.
const { randomBytes } = require('node:crypto');
const { once } = require('node:events');
const net = require('node:net');
const { Readable } = require('node:stream');
const { setTimeout: delay } = require('node:timers/promises');
const fc = require('fast-check');
const { codeOf, hashOf, until, useRpc } = require('./peers');
const { testWithSeeds } = require('../helpers/seeds');

const host = '127.0.0.1';
const lab = useRpc({ host, transport: 'tcp' });

const hex = (text) => Buffer.from(text.replaceAll(' ', ''), 'hex');
const digits = (number, bytes) => number.toString(16).padStart(2 * bytes, '0');
const ZEROS = '00'.repeat(16);
const opening = (kind, { secret = ZEROS, rail = 0, rails = 1, subject = 0, version = '02', features = 0 } = {}) =>
  hex(
    `52445652 ${version} 0${kind} 0030 00000000 ${secret} 000${rail} 000${rails} ${digits(subject, 4)} 00000400 04000000 0000000${features}`,
  );
const frame = (type, subject, body = '') => {
  const bytes = typeof body === 'string' ? hex(body) : body;
  return Buffer.concat([hex(digits(type, 1) + digits(bytes.length, 3) + digits(subject, 4)), bytes]);
};
/** The first frame of a message. A payload without a `structure` is plain bytes. */
const message = (type, slot, prefix, payload = Buffer.alloc(0), { length = payload.length, structure = 0 } = {}) =>
  frame(type, slot, Buffer.concat([hex(digits(length, 4) + digits(structure, 4) + prefix), payload]));
function call(slot, name, payload, { flags = 0, depth = 0, metadata = '', ...lengths } = {}) {
  const header = `00000000 0${flags} ${digits(depth, 1)} ${digits(hex(metadata).length, 2)} ${digits(name.length, 1)}`;
  return message(1, slot, header + Buffer.from(name).toString('hex') + metadata, payload, lengths);
}
const PIECE = Buffer.alloc(16_384, 7);

function speakOn(socket) {
  lab.keep({ close: () => socket.destroy() });
  socket.on('error', () => {});
  const take = async (length) => {
    await until(() => (socket.read(0), socket.readableLength >= length));
    return socket.read(length);
  };
  const send = (...parts) => socket.write(Buffer.concat(parts));
  const gone = () => until(() => socket.resume().destroyed);
  return { socket, take, send, gone, expect: async (text) => expect(await take(hex(text).length)).toEqual(hex(text)) };
}

const dial = (server) => speakOn(net.connect({ host, port: server.address().port }));

async function open(server, rails = 1, features = 0) {
  const [link, arrival] = [dial(server), once(server, 'peer')];
  link.send(opening(1, { rails, features }), hex('0000000000000000'));
  const secret = (await link.take(48)).toString('hex', 12, 28);
  await link.expect('0000000000000000');
  return { ...link, secret, peer: (await arrival)[0] };
}

describe('version 2', () => {
  test("a client's opening", async () => {
    const server = lab.keep(net.createServer().listen(0, host));
    await once(server, 'listening');
    const connecting = lab.connect(server, { handshake: 'hi', maxCalls: 7 });
    const link = speakOn((await once(server, 'connection'))[0]);
    await link.expect(`52445652 02 01 0030 00000002 ${ZEROS} 0000 0001 00000000 00000007 04000000 00000000 6869`);
    // With a longer header, as a later release may send.
    link.send(hex(`52445652 02 05 0032 00000002 ${ZEROS} 0000 0001 00000001 00000001 00000400 80000000 ffff 6e6f`));
    await expect(connecting).rejects.toMatchObject({ code: 'ERR_RDMA_REJECTED', reason: 'no' });
  });

  test("a server of version 1 is named in the client's error", async () => {
    const server = lab.keep(
      net.createServer((socket) => speakOn(socket).send(opening(5, { version: '01' }))).listen(0, host),
    );
    await once(server, 'listening');
    await expect(lab.connect(server)).rejects.toThrow('it speaks version 1, and this side version 2');
  });

  test('calls', async () => {
    const link = await open(
      await lab.listen({
        methods: { about: (value, { metadata, remaining }) => [value, metadata, remaining() > 1000] },
      }),
    );
    link.send(
      hex('80 000002 00000000 abcd'),
      hex('01 000017 00000005 00000002 00000000 00000000 00 00 0000 04 6563686f 0102'),
    );
    await link.expect('02 00000b 00000005 00000002 00000000 00 0102');
    link.send(hex('01 00001c 00000000 00000001 00000001 000927c0 04 00 0005 05 61626f7574 a161616162 07'));
    await link.expect('02 000011 00000000 00000008 00000008 00 83 07 a161616162 f5');
    link.send(call(0, 'hang'), hex('04 000008 00000000 0000000000000000'));
    const texts = ['kind', 'cancelled', 'message', 'The call was cancelled.'];
    const failure = texts.map((text) => digits(0x60 + text.length, 1) + Buffer.from(text).toString('hex')).join('');
    await link.expect(`02 000039 00000000 00000030 00000030 01 a2 ${failure}`);
    const calling = link.peer.call('f', [1]);
    await link.expect('01 000014 00000000 00000002 00000002 00000000 00 00 0000 01 66 8101');
    link.send(message(2, 0, '00', PIECE, { length: 16_385 }), hex('06 000001 00000000 ff'), frame(15, 0, '07'));
    expect((await calling).equals(Buffer.alloc(16_385, 7))).toBe(true);
    await link.expect('07 000000 00000000');
    void link.peer.close();
    await link.expect('0e 000008 00000000 0000000000000001');
  });

  test('large bytes follow the structure that names them', async () => {
    const link = await open(await lab.listen());
    const payload = Buffer.concat([hex('81 d81b 82 684174746163686564 194001'), PIECE, hex('07')]);
    const lengths = { length: payload.length, structure: 16 };
    const [first, rest] = [payload.subarray(0, 16_384), payload.subarray(16_384)];
    link.send(call(1, 'echo', first, lengths), frame(3, 1, rest));
    await link.expect(Buffer.concat([message(2, 1, '00', first, lengths), frame(15, 1, rest)]).toString('hex'));
  });

  test("a large message's attachments wait for room, and what is not placed comes in pieces", async () => {
    const hashes = [];
    const server = await lab.listen({ methods: { f: (bytes) => void hashes.push(hashOf(bytes)) } });
    const [link, lane] = [await open(server), dial(server)];
    lane.send(opening(3, { secret: link.secret, subject: 9 }));
    await Promise.all([lane.take(48), link.take(12)]);
    const bytes = randomBytes(131_073);
    const start = hex('01 000012 00000000 00020001 00000000 00000000 00 00 0000 01 66');
    const result = '02 00000a 00000000 00000001 00000001 00 f7';
    link.send(start);
    const id = (await link.take(24)).toString('hex', 8, 16);
    await link.expect(`18 000010 00000001 ${id} 0000000000020001`);
    lane.send(hex(`02 020019 ${id} 00000001 0000000000000000 00020001`), bytes);
    await lane.expect('03 000000');
    link.send(hex('19 000008 00000001 0000000000020001'));
    await link.expect(result);

    link.send(start);
    await link.expect(`18 000010 00000002 ${id} 0000000000020001`);
    link.send(hex('19 000008 00000002 0000000000000000'));
    await link.expect('18 000010 00000002 0000000000000000 0000000000000000');
    for (let at = 0; at < bytes.length; at += 16_384) link.send(frame(3, 0, bytes.subarray(at, at + 16_384)));
    await until(() => hashes.length === 2);
    expect(hashes).toEqual([hashOf(bytes), hashOf(bytes)]);
  });

  test('a Room that names no lease is declined at once', async () => {
    const link = await open(await lab.listen({ methods: { f: () => Buffer.alloc(200_000) } }));
    link.send(call(0, 'f'));
    await link.expect('02 000009 00000000 00030d40 00000000 00');
    link.send(frame(24, 1, digits(7, 8) + digits(100, 8)));
    await link.expect('19 000008 00000001 0000000000000000');
  });

  test('a peer that says that it has placed bytes, and has not, gets only zeros back', async () => {
    const sums = [];
    const link = await open(await lab.listen({ methods: { f: (bytes) => void sums.push(bytes.some(Boolean)) } }));
    for (let count = 0; count < 20; count++) Buffer.alloc(2 ** 23, 1);
    link.send(call(0, 'f', undefined, { length: 2 ** 23 + 100_000 }));
    while (sums.length === 0) {
      const header = await link.take(8);
      const body = await link.take(header.readUInt32BE() & 0xff_ffff);
      if (header[0] !== 24) continue;
      const length = body.subarray(8);
      link.send(length.some(Boolean) ? frame(25, 1, length) : frame(3, 0, '00'));
    }
    expect(sums).toEqual([false]);
  });

  test('a stream with an input, while the server drains', async () => {
    const server = await lab.listen({ methods: { m: (_, { input }) => input } });
    const link = await open(server);
    link.send(hex('01 000012 00000002 00000000 00000000 00000000 03 00 0000 01 6d'));
    await link.expect('15 000008 00000002 0000000000004000');
    const closing = server.close();
    await link.expect('16 000000 00000000');
    link.send(hex('11 000009 00000002 00000001 00000001 07'), hex('12 000000 00000002'));
    await link.expect('10 000009 00000002 00000001 00000001 07');
    await link.expect('02 00000a 00000002 00000001 00000001 00 f7');
    link.send(hex('17 000000 00000000'));
    await link.expect('0e 000008 00000001 0000000000000000');
    link.socket.end();
    await closing;
  });

  test('credit comes back for half a window', async () => {
    const link = await open(await lab.listen());
    link.send(call(0, 'hang', PIECE, { length: 2 ** 20, structure: 2 ** 20 }), ...Array(7).fill(frame(3, 0, PIECE)));
    await link.expect(`13 000008 00000000 ${digits(8 * (16_384 + 64) + 21, 8)}`);
  });

  test('leases and lanes', async () => {
    const server = await lab.listen();
    const [link, lane, pool] = [await open(server), dial(server), await lab.zeros(8)];
    const lease = await link.peer.lend(pool, { read: true, write: true });
    const id = digits(lease.token.id, 8);
    await link.expect(`08 000010 00000003 ${id} 0000000000000008`);
    lane.send(opening(3, { secret: link.secret, subject: 9 }));
    expect((await lane.take(48))[5]).toBe(4);
    await link.expect('0c 000004 00000009 00000000');
    lane.send(hex(`02 00001a ${id} 00000001 0000000000000003 00000002 aabb`));
    lane.send(hex(`01 000024 ${id} 00000002 0000000000000004 00000002 0000000000000003 00000001`));
    await lane.expect('03 000000 03 000003 bb00aa');
    const revoking = lease.revoke();
    await link.expect(`0a 000008 00000000 ${id}`);
    link.send(frame(11, 0, id));
    await revoking;
    lane.send(hex(`02 000019 ${id} 00000001 0000000000000000 00000001 ff`));
    await link.expect('0d 000000 00000009');
    expect(pool.buffer.toString('hex')).toBe('000000aabb000000');
  });

  test('a stream resumes on another rail, and runs nothing twice', async () => {
    const runs = [];
    const server = await lab.listen({ methods: { n: ([number]) => void runs.push(number) } });
    const [first, second, stranger] = [await open(server, 2), dial(server), dial(server)];
    stranger.send(opening(2, { secret: '01'.repeat(16), rail: 1, rails: 2, subject: 1 }));
    expect((await stranger.take(48))[5]).toBe(5);
    second.send(opening(2, { secret: first.secret, rail: 1, rails: 2, subject: 1 }));
    await second.take(48);
    const stream = Buffer.concat([1, 2, 3].map((number) => call(number, 'n', Buffer.of(number))));
    const results = [1, 2, 3].map((slot) => `02 00000a 0000000${slot} 00000001 00000001 00 f7`);
    first.send(stream.subarray(0, 30));
    await first.expect(results[0]);
    second.send(hex('0000000000000000'), stream, frame(5, 0, '0000000000000012'), frame(6, 0));
    await first.expect(`${results[1]} ${results[2]} 07 000000 00000000`);
    first.socket.destroy();
    await second.expect(`0000000000000012 ${results[1]} ${results[2]}`);
    expect(runs).toEqual([1, 2, 3]);
  });
});

describe('a peer that breaks the protocol', () => {
  const large = (slot, length) => call(slot, 'hang', PIECE, { length });
  const credit = (type, bytes) => frame(type, 0, digits(bytes, 8));
  const lease = (id) => frame(8, 1, `${digits(id, 8)} 0000000000000001`);
  test.each([
    ['a meeting that never was', [frame(27, 0)]],
    ['unknown type 127', [frame(127, 0)]],
    ['had no room for', [frame(25, 1, digits(1, 8))]],
    ['frame length is 32769', [hex('01 008001 00000000')]],
    ['too short', [frame(1, 0, '00000000 00000000 00000000 00 00 0000 09 61')]],
    ['too short', [frame(10, 0, '00')]],
    ['slot is 1088', [call(1088, 'echo')]],
    ['slot of a call that is under way', [call(0, 'hang'), call(0, 'hang')]],
    ['depth is 17', [call(0, 'echo', undefined, { depth: 17 })]],
    ['although it has no methods', [call(0, 'echo', undefined, { depth: 1 })]],
    ['not a record of strings', [call(0, 'echo', undefined, { metadata: 'a1616101' })]],
    ['metadata length is 8193', [call(0, 'echo', undefined, { metadata: '00'.repeat(8193) })]],
    ['cut short', [call(0, 'echo', hex('82 00'), { structure: 2 })]],
    ["structure's length is 3", [call(0, 'echo', hex('00 00'), { structure: 3 })]],
    ['message length is 50001', [large(0, 50_001)]],
    ['piece length is 1', [call(0, 'hang', hex('00'), { length: 2 })]],
    ['within another', [large(0, 20_000), large(1, 20_000)]],
    ['piece length is 20000', [large(0, 20_000), frame(3, 0, Buffer.alloc(20_000))]],
    ['had not begun', [frame(3, 0, '00')]],
    ['had not begun', [call(0, 'hang'), message(17, 0, '')]],
    ['without credit', [call(0, 'hang', undefined, { flags: 2 }), message(17, 0, '')]],
    ['credit that was not spent', [credit(19, 1)]],
    ['credit is 262145', [call(0, 'endless', undefined, { flags: 1 }), credit(20, 2 ** 18 + 1)]],
    ['drain out of turn', [frame(22, 0)]],
    ['call that was not made', [message(2, 0, '00')]],
    ['call that was not made', [message(16, 0, '')]],
    ['acknowledged position', [frame(5, 0, '0000000000000001')]],
    ['Sync that was not sent', [frame(7, 0)]],
    ['lease twice', [lease(1), lease(1)]],
    ['count of leases', Array.from({ length: 65_553 }, (_, id) => lease(id))],
    ['number is', [frame(8, 1, '0020000000000000 0000000000000001')]],
    ['had not given', [frame(10, 0, '0000000000000001')]],
    ['domain is 16', [lease(1), frame(9, 16, '0000000000000001 0000000000000000 00000000 0000000000000001')]],
    ['address space', [lease(1), frame(9, 0, '0000000000000001 ffffffffffffffff 00000000 0000000000000002')]],
  ])('is closed alone: %s', async (problem, frames) => {
    const endless = () => new Readable({ read() {} });
    const { server, client } = await lab.pair({ maxMessageBytes: 50_000, methods: { endless } });
    const link = await open(server);
    link.send(...frames);
    const [error] = await once(link.peer, 'close');
    expect([error.code, error.message]).toEqual(['ERR_RDMA_PROTOCOL', expect.stringContaining(problem)]);
    expect(await client.call('echo', 1)).toBe(1);
  });

  test('is refused, or timed out, if its opening is wrong', async () => {
    const server = await lab.listen({ handshakeTimeout: 200 });
    const wrong = [
      [opening(1, { version: '01' }), 'speaks version 1, and this side version 2'],
      [Buffer.from('GET / HTTP/1.1\r\n\r\n'), 'another protocol'],
      [opening(1, { rails: 9 }), 'count of rails'],
      [opening(4), 'wrong kind'],
      [hex('52445652 02 01 0030 00010001'), 'handshake length'],
      [hex('5244'), 'within 200 ms'],
    ];
    for (const [bytes, problem] of wrong) {
      const link = dial(server);
      link.send(bytes);
      expect((await once(server, 'handshakeError'))[0].message).toContain(problem);
      await link.gone();
    }
    expect(server.peers).toEqual([]);
  });

  testWithSeeds('cannot harm the server with seeded garbage, on a link or a lane', 17, async (seed) => {
    const { server, client } = await lab.pair({ maxMessageBytes: 50_000 });
    const body = fc.array(fc.oneof({ weight: 3, arbitrary: fc.constant(0) }, fc.nat(3), fc.nat(255)), {
      maxLength: 40,
      size: 'max',
    });
    const framed = fc
      .tuple(fc.nat(27), fc.nat(3), body)
      .map(([type, subject, bytes]) => frame(type, subject, Buffer.from(bytes)));
    const sliced = fc.tuple(fc.nat(4), body).map(([type, bytes]) => Buffer.from([type, 0, 0, bytes.length, ...bytes]));
    const garbage = (shaped) => fc.array(fc.oneof({ weight: 9, arbitrary: shaped }, fc.uint8Array()), { maxLength: 4 });
    const property = fc.asyncProperty(garbage(framed), garbage(sliced), async (frames, slices) => {
      const [link, lane] = [await open(server), dial(server)];
      const closed = once(link.peer, 'close');
      lane.socket.end(Buffer.concat([opening(3, { secret: link.secret, subject: 1 }), ...slices]));
      await lane.gone();
      link.socket.resume().end(Buffer.concat(frames));
      expect([undefined, 'ERR_RDMA_PROTOCOL', 'ECONNRESET']).toContain((await closed)[0]?.code);
    });
    await fc.assert(property, { seed, numRuns: 200 });
    expect(await client.call('echo', 1)).toBe(1);
  });
});

describe('a peer that takes nothing', () => {
  test.each([1, 2])('has none of its handlers started past maxUnsentBytes, with %i rails', async (rails) => {
    const result = Buffer.alloc(2 ** 20);
    const now = jest.fn(() => result);
    const link = await open(await lab.listen({ methods: { now }, maxUnsentBytes: 2 ** 23 }), rails);
    // With two rails it reads all, and acknowledges nothing.
    if (rails === 2) link.socket.resume();
    link.send(...Array.from({ length: 1000 }, (_, slot) => call(slot, 'now')));
    await until(() => link.peer.stats().incomingCalls > 900);
    await delay(100);
    expect(link.peer.session.callee.unsentBytes).toBeLessThan(2 ** 23 + 2 ** 20);
    expect(link.peer.session.outbox.buffer.length).toBeLessThanOrEqual(2 ** 22);
    expect(now.mock.calls.length).toBeLessThan(50);
  });

  test('is closed once the results of handlers that were running have passed maxBufferedBytes', async () => {
    const result = Buffer.alloc(2 ** 20);
    const link = await open(
      await lab.listen({ methods: { later: () => delay(1, result) }, maxBufferedBytes: 2 ** 23 }),
    );
    link.send(...Array.from({ length: 100 }, (_, slot) => call(slot, 'later')));
    expect((await once(link.peer, 'close'))[0]).toMatchObject({ code: 'ERR_RDMA_LIMIT', limit: 2 ** 23 });
    expect(link.peer.session.settings.budget.used).toBe(0);
  });

  test('cannot keep others out by announcing arguments that it never sends', async () => {
    const { server, client } = await lab.pair({ maxBufferedBytes: 2 ** 23 });
    const link = await open(server);
    link.send(call(0, 'echo', undefined, { length: 2 ** 23 }));
    await until(() => link.peer.stats().incomingCalls === 1);
    const [closed, answer] = await Promise.all([once(link.peer, 'close'), client.call('echo', 1)]);
    expect([closed[0].code, answer]).toEqual(['ERR_RDMA_LIMIT', 1]);
  });

  test('has one Sync waiting at most, however many of its results are watched', async () => {
    const link = await open(await lab.listen({ methods: { watch: (_, { signal }) => signal.aborted } }));
    for (let round = 0; round < 5; round++) await delay(30, link.send(call(0, 'watch')));
    const { asked, later } = link.peer.session.barrier;
    expect(asked.length + later.length).toBe(1);
  });

  test('cannot keep a server from closing by its silence', async () => {
    const server = await lab.listen({ railTimeout: 100 });
    const link = await open(server);
    await server.close();
    expect(link.peer.closed).toBe(true);
  });

  test('is dropped if it provokes answers without end', async () => {
    const link = await open(await lab.listen());
    const syncs = Buffer.alloc(2 ** 20, frame(6, 0));
    const closed = once(link.peer, 'close');
    for (let count = 0; count < 64; count++) link.socket.write(syncs);
    expect((await closed)[0].code).toBe('ERR_RDMA_LIMIT');
  });
});

test('connect gives up on a silent server, and goes on without a rail that fails', async () => {
  const silent = lab.keep(net.createServer(speakOn).listen(0, host));
  await once(silent, 'listening');
  expect(await codeOf(lab.connect(silent, { timeout: 50 }))).toBe('ETIMEDOUT');
  const dead = { host, port: silent.address().port };
  silent.close();
  const client = await lab.connect(await lab.listen(), { host: undefined, hosts: [dead, host] });
  expect(client.stats().rails).toMatchObject([{ state: 'down', error: { code: 'ECONNREFUSED' } }, { state: 'up' }]);
});
