// Runs in: simulated, rxe (--all), siw (--all)
const { randomBytes } = require('node:crypto');
const { once } = require('node:events');
const { setTimeout: delay } = require('node:timers/promises');
const { connect, listen, packFeatures, unpackFeatures } = require('rdma-verbs');
const net = require('rdma-verbs/net');
const { eventually, failure, nextRequest } = require('../helpers/device');
const { ADDRESS, driver, has } = require('../helpers/drivers');
const { next, readAll, useSockets } = require('../helpers/sockets');

const lab = useSockets(net);
const hex = (text) => Buffer.from(text.replaceAll(' ', ''), 'hex');

describe('handshakes', () => {
  // 17 and 212 are the most that a request's private data holds.
  test.each([0, 17, 18, 56, 64, 92, 212, 213, 65_536])('of %i bytes arrive exactly', async (length) => {
    // Trailing zeros must not be taken for padding.
    const [question, answer] = [0, 1].map(() => randomBytes(length).fill(0, length >> 1));
    const [client, accepted] = await lab.pair({ handshake: question }, { handshake: answer });
    expect([accepted.peerHandshake.equals(question), client.peerHandshake.equals(answer)]).toEqual([true, true]);
    accepted.end('data');
    expect(String(await readAll(client))).toBe('data');
  });

  test('the largest passes through the smallest window', async () => {
    const handshake = randomBytes(65_536);
    const echo = async ({ peerHandshake }) => peerHandshake;
    const [client] = await lab.pair({ handshake, windowBytes: 4096 }, { handshake: echo, windowBytes: 4096 });
    expect(client.peerHandshake.equals(handshake)).toBe(true);
  });

  test('a server refuses with a reason, which stays text', async () => {
    const connected = jest.fn();
    const server = await lab.serve(
      { handshake: ({ peerHandshake, refuse }) => refuse(`No ${peerHandshake}`) },
      connected,
    );
    const error = await next(lab.dial(server, { handshake: '\x1b[2Jguest' }), 'error');
    expect(error).toMatchObject({ code: 'ERR_RDMA_REJECTED', reason: 'No \x1b[2Jguest' });
    expect(error.message).toContain('"No \\u001b[2Jguest"');
    expect((await next(lab.dial(server, { handshake: 'é'.repeat(600) }), 'error')).reason).toBe(
      `No ${'é'.repeat(510)}`,
    );
    expect(connected).not.toHaveBeenCalled();
  });

  test.each([
    ['throws', () => Promise.reject(new Error('secret')), /secret/],
    ['replies with a byte too many', () => Buffer.alloc(65_537), /at most 65536 bytes/],
  ])('if the server %s, only the server learns why', async (_, handshake, cause) => {
    const server = await lab.serve({ handshake });
    const [ours, theirs] = await Promise.all([next(lab.dial(server), 'error'), next(server, 'handshakeError')]);
    expect(ours).toMatchObject({ code: 'ERR_RDMA_REJECTED', reason: 'The server could not process the handshake.' });
    expect(theirs.message).toMatch(cause);
  });

  test('a client gives up on a server that never decides', async () => {
    const server = await lab.serve({ handshake: () => new Promise(() => {}) });
    expect((await next(lab.dial(server, { handshakeTimeout: 500 }), 'error')).code).toBe('ETIMEDOUT');
  });
});

test('a refusal without a reason advises to check the listening address', async () => {
  const listener = await listen({ host: ADDRESS });
  lab.later(() => listener.close());
  const failed = next(lab.dial(listener), 'error');
  void failed.then(() => listener.close());
  for await (const request of listener) request.reject();
  expect(await failed).toMatchObject({
    code: 'ECONNREFUSED',
    message: expect.stringMatching(/listens on this address/),
  });
});

describe('peers that speak the protocol by hand', () => {
  const HELLO = { magic: '52445653', version: '01', length: '27', features: '0103 070000', frames: '10', inline: '00' };
  const LENGTHS = { channelHeader: '0000', handshake: '00000000' };
  const CREDIT = '01000000 00000000';

  /** A version 1 client that is made of fixed bytes. */
  async function rawClient(server, fields = {}) {
    let window;
    const connection = await connect({
      ...lab.addressOf(server),
      prepare({ protectionDomain, queuePair }) {
        window = protectionDomain.allocate(4096, { remoteRead: true, remoteWrite: true }).remote();
        const inbox = protectionDomain.allocate(256);
        for (let count = 0; count < 16; count++) queuePair.receive(inbox).catch(() => {});
      },
      privateData: () => {
        const parts = { ...HELLO, ...LENGTHS, window: window.toBytes().toString('hex'), opening: '', ...fields };
        return hex(Object.values(parts).join(''));
      },
    });
    lab.later(() => connection.close());
    const send = (frame) => {
      const region = connection.protectionDomain.allocate(hex(frame).length);
      region.buffer.set(hex(frame));
      return connection.queuePair.send(region).catch(() => {});
    };
    return { connection, send };
  }

  async function expectToServe(server) {
    const [[accepted]] = await Promise.all([once(server, 'connection'), lab.dial(server).end('fine')]);
    expect(String(await readAll(accepted))).toBe('fine');
  }

  test('fixed bytes of version 1 are understood, with what a later release may add', async () => {
    const server = await lab.serve();
    const accepting = next(server, 'connection');
    const longer = { length: '29', inline: '02', handshake: '00000003', opening: 'ffff 6869' };
    const { connection, send } = await rawClient(server, longer);
    expect(connection.peerPrivateData.toString('hex', 0, 19)).toBe('5244565301270103070000' + '1000000000000000');
    for (const frame of ['02000001 00000000 21', '80000000 00000000 ff', '02000002 00000000 6f6b']) await send(frame);
    const socket = await accepting;
    await send('04000000 00000000');
    expect([String(socket.peerHandshake), String(await readAll(socket))]).toEqual(['hi!', 'ok']);
  });

  test.each([
    ['another protocol', { magic: '47455420' }, 2, /speaks version 1 of the socket protocol/],
    ['another version', { version: '02' }, 3, /speaks version 1 of the socket protocol/],
    ['a handshake of 65,537 bytes', { handshake: '00010001' }, 2, /handshake length is 65537/],
  ])('a request with %s is refused at once', async (_, fields, code, reason) => {
    const server = await lab.serve();
    const { privateData } = await failure(rawClient(server, fields));
    expect(privateData.subarray(0, 7)).toEqual(Buffer.from([...hex('52445653 01 08'), code]));
    expect(privateData.toString('utf8', 8, 8 + privateData[7])).toMatch(reason);
    await expectToServe(server);
  });

  test.each([
    ['a short frame', ['0100'], /frame length is 2/],
    ['an unknown type', ['06000000 00000000'], /unknown type 6/],
    ['more data than the frame has', ['02000009 00000000 00'], /data length is 9/],
    ['a write past the ring', ['0301c001 00000000'], /data length is 114689/],
    ['frame credit that is not owed', ['01000000 09000000'], /frame grant is 9/],
    ['byte credit that is not owed', ['01000000 00000009'], /byte grant is 9/],
    ['data after the end', ['04000000 00000000', '02000001 00000000 00'], /data after its end/],
    // siw ends the connection by itself, and does not say why.
    ['a long frame', ['00'.repeat(257)], driver.iwarp ? /too long|reset/ : /too long/],
  ])('%s closes that socket alone', async (_, frames, problem) => {
    const server = await lab.serve({ allowHalfOpen: true });
    const accepting = next(server, 'connection');
    const { connection, send } = await rawClient(server);
    await send(CREDIT);
    const outcome = Promise.all([next(await accepting, 'error'), next(connection, 'close')]);
    for (const frame of frames) await send(frame);
    const [error] = await outcome;
    expect(error.message).toMatch(problem);
    expect(error.code).toBe(/reset/.test(error.message) ? 'ECONNRESET' : 'ERR_RDMA_PROTOCOL');
    await expectToServe(server);
  });

  test('the server answers with the features that both sides have', async () => {
    const offered = ['send', 'writeWithImmediate', 'readV2'];
    const { connection } = await rawClient(await lab.serve(), { features: packFeatures(offered).toString('hex') });
    const immediates = has('writeWithImmediate') && !driver.iwarp;
    expect(unpackFeatures(connection.peerPrivateData.subarray(6))).toEqual(offered.slice(0, immediates ? 2 : 1));
  });

  test('silent clients keep nobody out, and are limited in time', async () => {
    const server = await lab.serve({ maxHandshakes: 2, handshakeTimeout: 600_000 });
    await Promise.all([rawClient(server), rawClient(server)]);
    await expectToServe(server);

    const hasty = await lab.serve({ handshakeTimeout: driver.standIn ? 200 : 4000 });
    const [error] = await Promise.all([next(hasty, 'handshakeError'), rawClient(hasty)]);
    expect(error.code).toBe('ETIMEDOUT');
  });

  test('no more than maxHandshakes wait for the application', async () => {
    let [asked, most] = [0, 0];
    async function handshake() {
      most = Math.max(most, ++asked);
      await delay(driver.standIn ? 20 : 1000);
      asked--;
    }
    const server = await lab.serve({ maxHandshakes: 2, handshake });
    await Promise.all(Array.from({ length: 6 }, () => once(lab.dial(server), 'connect')));
    expect(most).toBe(2);
  });

  test('a group that never completes is freed, and a channel ID out of range is refused', async () => {
    const server = await lab.serve({ handshakeTimeout: 2000 });
    const offer = async (channel) => {
      const { connection, send } = await rawClient(server, { channelHeader: '0014' });
      await send(`02000014 00000000 0000000000000001 0000000000000001 ${channel} 02 01 67`);
      await next(connection, 'close');
    };
    const errors = [];
    server.on('handshakeError', ({ message }) => errors.push(message)).on('group', () => errors.push('group'));
    await Promise.all([offer('00'), offer('02')]);
    await eventually(() => expect(errors).toEqual([expect.stringMatching(/channel ID is 2/)]));
  });

  test.each([
    ['accepts with other bytes', (request) => request.accept({ privateData: hex('0102') }), /does not speak/],
    ['has another version', (request) => request.reject(hex('52445653 02 08 03 02 7632')), /refused.*"v2"/],
  ])('a client explains a server that %s', async (_, answer, message) => {
    const listener = await listen({ host: ADDRESS });
    lab.later(() => listener.close());
    const failed = next(lab.dial(listener), 'error');
    const connection = await Promise.resolve(answer(await nextRequest(listener))).catch(() => {});
    expect(await failed).toMatchObject({ code: 'ERR_RDMA_PROTOCOL', message: expect.stringMatching(message) });
    connection?.close();
  });
});
