// Runs in: unit
// Speaks docs/rpc-protocol.md by hand, over TCP, and breaks it.
const { once } = require('node:events');
const net = require('node:net');
const { setTimeout: delay } = require('node:timers/promises');
const fc = require('fast-check');
const rpc = require('rdma-verbs/rpc');
const { codeOf, until, useRpc } = require('./peers');
const { testWithSeeds } = require('../helpers/seeds');

const host = '127.0.0.1';
const lab = useRpc({ host, transport: 'tcp' });

const hex = (text) => Buffer.from(text.replaceAll(' ', ''), 'hex');
const digits = (number, bytes) => number.toString(16).padStart(2 * bytes, '0');
const ZEROS = '00'.repeat(16);
const opening = (kind, { secret = ZEROS, rail = 0, rails = 1, subject = 0, version = '01' } = {}) =>
  hex(
    `52445652 ${version} 0${kind} 002c 00000000 ${secret} 000${rail} 000${rails} ${digits(subject, 4)} 00000400 04000000`,
  );
const frame = (type, subject, body = '') => {
  const bytes = typeof body === 'string' ? hex(body) : body;
  return Buffer.concat([hex(digits(type, 1) + digits(bytes.length, 3) + digits(subject, 4)), bytes]);
};
const call = (slot, name, payload = Buffer.alloc(0), { encoding = 0, length = payload.length } = {}) =>
  frame(
    1,
    slot,
    Buffer.concat([hex(digits(encoding, 1) + digits(name.length, 1) + digits(length, 4)), Buffer.from(name), payload]),
  );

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

async function open(server, rails = 1) {
  const [link, arrival] = [dial(server), once(server, 'peer')];
  link.send(opening(1, { rails }), hex('0000000000000000'));
  const secret = (await link.take(44)).toString('hex', 12, 28);
  await link.expect('0000000000000000');
  return { ...link, secret, peer: (await arrival)[0] };
}

describe('version 1', () => {
  test("a client's opening", async () => {
    const server = lab.keep(net.createServer().listen(0, host));
    await once(server, 'listening');
    const connecting = lab.connect(server, { handshake: 'hi', maxCalls: 7 });
    const link = speakOn((await once(server, 'connection'))[0]);
    await link.expect(`52445652 01 01 002c 00000002 ${ZEROS} 0000 0001 00000000 00000007 04000000 6869`);
    // With a longer header, as a later release may send.
    link.send(hex(`52445652 01 05 002e 00000002 ${ZEROS} 0000 0001 00000001 00000001 00000400 ffff 6e6f`));
    await expect(connecting).rejects.toMatchObject({ code: 'ERR_RDMA_REJECTED', reason: 'no' });
  });

  test('calls', async () => {
    const link = await open(await lab.listen());
    link.send(hex('80 000002 00000000 abcd'), hex('01 00000c 00000005 00 04 00000002 6563686f 0102'));
    await link.expect('02 000008 00000005 00 00 00000002 0102');
    link.send(hex('01 00000a 00000000 02 04 00000000 68616e67'), hex('04 000000 00000000'));
    const failure = Buffer.from('{"kind":"cancelled","message":"The call was cancelled."}').toString('hex');
    await link.expect(`02 00003e 00000000 03 00 00000038 ${failure}`);
    const calling = link.peer.call('f', [1]);
    await link.expect('01 00000a 00000000 01 01 00000003 66 5b315d');
    link.send(
      hex('02 000007 00000000 00 00 00004001 07'),
      hex('06 000001 00000000 ff'),
      frame(3, 0, '07'.repeat(16_384)),
    );
    expect((await calling).equals(Buffer.alloc(16_385, 7))).toBe(true);
    await link.expect('07 000000 00000000');
    void link.peer.close();
    await link.expect('0e 000000 00000000');
  });

  test('leases and lanes', async () => {
    const server = await lab.listen();
    const [link, lane, pool] = [await open(server), dial(server), await lab.zeros(8)];
    const lease = await link.peer.lend(pool, { read: true, write: true });
    const id = digits(lease.token.id, 8);
    await link.expect(`08 000010 00000003 ${id} 0000000000000008`);
    lane.send(opening(3, { secret: link.secret, subject: 9 }));
    expect((await lane.take(44))[5]).toBe(4);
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
    expect((await stranger.take(44))[5]).toBe(5);
    second.send(opening(2, { secret: first.secret, rail: 1, rails: 2, subject: 1 }));
    await second.take(44);
    const stream = Buffer.concat([1, 2, 3].map((number) => call(number, 'n', Buffer.of(number))));
    const results = [1, 2, 3].map((slot) => `02 000006 0000000${slot} 02 00 00000000`);
    first.send(stream.subarray(0, 20));
    await first.expect(results[0]);
    second.send(hex('0000000000000000'), stream, frame(5, 0, '000000000000000e'), frame(6, 0));
    await first.expect(`${results[1]} ${results[2]} 07 000000 00000000`);
    first.socket.destroy();
    await second.expect(`000000000000000e ${results[1]} ${results[2]}`);
    expect(runs).toEqual([1, 2, 3]);
  });
});

describe('a peer that breaks the protocol', () => {
  const large = (slot, length) => call(slot, 'hang', Buffer.alloc(1), { length });
  const lease = (id) => frame(8, 1, `${digits(id, 8)} 0000000000000001`);
  test.each([
    ['unknown type 15', [frame(15, 0)]],
    ['frame length is 32769', [hex('01 008001 00000000')]],
    ['too short', [frame(1, 0, '00 09 00000000 61')]],
    ['too short', [frame(10, 0, '00')]],
    ['slot is 1024', [call(1024, 'echo')]],
    ['slot of a call that is under way', [call(0, 'hang'), call(0, 'hang')]],
    ['encoding is 3', [call(0, 'echo', Buffer.alloc(0), { encoding: 3 })]],
    ['JSON that cannot be read', [call(0, 'echo', Buffer.from('{'), { encoding: 1 })]],
    ['message length is 50001', [large(0, 50_001)]],
    ['small message in pieces', [large(0, 2)]],
    ['within another', [large(0, 20_000), large(1, 20_000)]],
    ['piece length is 20000', [large(0, 20_000), frame(3, 0, Buffer.alloc(20_000))]],
    ['total of large arguments', [large(0, 30_000), frame(3, 0, Buffer.alloc(29_999)), large(1, 30_000)]],
    ['had not begun', [frame(3, 0, '00')]],
    ['call that was not made', [frame(2, 0, '00 00 00000000')]],
    ['acknowledged position', [frame(5, 0, '0000000000000001')]],
    ['Sync that was not sent', [frame(7, 0)]],
    ['lease twice', [lease(1), lease(1)]],
    ['count of leases', Array.from({ length: 65_537 }, (_, id) => lease(id))],
    ['number is', [frame(8, 1, '0020000000000000 0000000000000001')]],
    ['had not given', [frame(10, 0, '0000000000000001')]],
    ['domain is 16', [lease(1), frame(9, 16, '0000000000000001 0000000000000000 00000000 0000000000000001')]],
    ['address space', [lease(1), frame(9, 0, '0000000000000001 ffffffffffffffff 00000000 0000000000000002')]],
  ])('is closed alone: %s', async (problem, frames) => {
    const { server, client } = await lab.pair({ maxMessageBytes: 50_000 });
    const link = await open(server);
    link.send(...frames);
    const [error] = await once(link.peer, 'close');
    expect([error.code, error.message]).toEqual(['ERR_RDMA_PROTOCOL', expect.stringContaining(problem)]);
    expect(await client.call('echo', 1)).toBe(1);
  });

  test('is refused, or timed out, if its opening is wrong', async () => {
    const server = await lab.listen({ handshakeTimeout: 200 });
    const wrong = [
      [opening(1, { version: '02' }), 'version 2'],
      [Buffer.from('GET / HTTP/1.1\r\n\r\n'), 'another protocol'],
      [opening(1, { rails: 9 }), 'count of rails'],
      [opening(4), 'wrong kind'],
      [hex('52445652 01 01 002c 00010001'), 'handshake length'],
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
      .tuple(fc.nat(15), fc.nat(3), body)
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
  test.each([1, 2])('makes the server hold no more than its share of results, with %i rails', async (rails) => {
    const result = Buffer.alloc(2 ** 20);
    let runs = 0;
    const methods = { now: () => (runs++, result), later: () => delay(1, result) };
    const server = await lab.listen({ methods, maxUnsentBytes: 2 ** 23 });
    for (const name of ['now', 'later']) {
      const link = await open(server, rails);
      // With two rails it reads all, and acknowledges nothing.
      if (rails === 2) link.socket.resume();
      link.send(...Array.from({ length: 1000 }, (_, slot) => call(slot, name)));
      await until(() => link.peer.stats().incomingCalls > 900);
      await delay(100);
      expect(link.peer.session.callee.unsentBytes).toBeLessThan(2 ** 23 + 1000 * 200);
      expect(link.peer.session.outbox.buffer.length).toBeLessThanOrEqual(2 ** 22);
    }
    expect(runs).toBeLessThan(50);
  });

  test('is dropped if it provokes answers without end', async () => {
    const link = await open(await lab.listen());
    const syncs = Buffer.alloc(2 ** 20, frame(6, 0));
    const closed = once(link.peer, 'close');
    for (let count = 0; count < 64; count++) link.socket.write(syncs);
    expect((await closed)[0].code).toBe('ERR_RDMA_LIMIT');
  });
});

test('wrong arguments reject, and say what was expected', async () => {
  const { server, client } = await lab.pair();
  const [memory, token] = [await lab.zeros(10), { id: 1, length: 10 }];
  const { port } = server.address();
  const wrong = [
    [() => rpc.allocate(0), /length/],
    [() => rpc.register(Buffer.alloc(8)), /SharedArrayBuffer/],
    [() => rpc.mapFile(__dirname), /regular file/],
    [() => rpc.mapFile(__filename, { end: 1e9 }), /end/],
    [() => rpc.registerDmabuf({ fd: -1, length: 1 }), /fd/],
    [() => rpc.listen({ transport: 'udp' }), /'rdma', 'tcp'/],
    [() => rpc.listen({ methods: { one: 1 } }), /methods.one/],
    [() => rpc.connect({ port, hosts: [] }), /hosts/],
    [() => rpc.connect({ port, host, hosts: [host] }), /left out/],
    [() => rpc.connect({ host }), /port/],
    [() => rpc.connect({ port, lane: 2 }), /each option/],
    [() => client.call(1), /name/],
    [() => client.call('x'.repeat(256)), /255 bytes/],
    [() => client.call('echo', () => {}), /JSON value/],
    [() => client.call('echo', 1, { timeout: -1 }), /timeout/],
    [() => client.lend(memory, {}), /read: true/],
    [() => client.lend(memory.buffer, { read: true }), /allocate/],
    [() => client.lend(memory.slice(1, 1), { read: true }), /empty/],
    [() => client.read(memory, 'token'), /token/],
    [() => client.read(memory, token, { blockBytes: 1 }), /localBlocks/],
    [() => client.read(memory, token, { blockBytes: 1, localBlocks: [0.5], remoteBlocks: [0] }), /localBlocks\[0\]/],
    [async () => client.lend(await rpc.registerDmabuf({ fd: 0, length: 1 }), { read: true }), /TCP cannot/],
  ];
  for (const [action, message] of wrong) await expect(action()).rejects.toThrow(message);
  expect(await codeOf(lab.connect(server, { signal: AbortSignal.abort() }))).toBe('ABORT_ERR');
  const typed = await lab.connect(server, { transport: ' TCP ', host: ` ${host} `, port: ` 0x${port.toString(16)} ` });
  expect(await typed.call('echo', 1)).toBe(1);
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
