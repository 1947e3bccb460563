// Runs in: simulated
// The messages that the real engine has sent, and what a broken or hostile one could.
const { once } = require('node:events');
const { connect } = require('node:net');
const { decodeDescriptor, decodeHandshake, decodeMessage, encodeBuffer } = require('../../dist/mooncake/wire');
const { eventually, failure } = require('../helpers/device');
const { DEVICE } = require('../helpers/drivers');
const { holdings } = require('../helpers/processes');
const { randomFrom, seedsWith } = require('../helpers/seeds');
const { range, until } = require('../rpc/peers');
const { ask, BOTH, exchange, frame, useEngines } = require('./engines');
const { messages } = require('./recorded.json');

const host = '127.0.0.1';
const lab = useEngines(host);
const typeOf = ({ header }) => parseInt(header.slice(-2), 16);
const decode = (type, text) => decodeMessage(frame(type, text).subarray(8)).fields;
const recorded = (version, role, type) =>
  messages.filter((each) => each.version === version && each.role === role && typeOf(each) === type);
const [NEW, OLD] = ['3b5a5941', 'v0.3.10.post2'];
const DESCRIPTOR = recorded(NEW, 'answer', 1)[0].text;
const descriptorWith = (changes) => JSON.stringify({ ...JSON.parse(DESCRIPTOR), ...changes });

test('the recorded messages are framed and read as they were meant', () => {
  for (const message of messages)
    expect(frame(typeOf(message), message.text).toString('hex', 0, 9)).toBe(message.header);
  const device = { name: 'rxe0', gid: '::ffff:192.0.2.1', lid: 0 };
  for (const [{ text }] of [recorded(NEW, 'answer', 1), recorded(OLD, 'answer', 1)]) {
    const [{ addr, rkey }] = JSON.parse(text).buffers;
    const buffers = [{ address: BigInt(addr), length: 2 ** 20, keys: rkey }];
    expect(decodeDescriptor(decode(1, text))).toMatchObject({ devices: [device], buffers });
  }
  const answersOf = (version) => recorded(version, 'answer', 0).map(({ text }) => decodeHandshake(decode(0, text)));
  expect(answersOf(NEW)).toMatchObject([
    { refusal: expect.stringContaining('QP count'), queuePairNumbers: [17, 18, 19] },
    { refusal: '', address: { gid: device.gid, lid: 0 } },
  ]);
  expect(answersOf(OLD)).toMatchObject([{ senderPath: '' }, { queuePairNumbers: [26, 27, 28], address: undefined }]);
});

test("an engine answers the real one's requests", async () => {
  const engine = await lab.engine();
  const requestOf = (type) => JSON.parse(recorded(NEW, 'request', type)[0].text);
  const [answer, [notification]] = await Promise.all([ask(engine.name, 2, requestOf(2)), once(engine, 'notify')]);
  expect([answer, notification]).toMatchObject([{ notify_msg: 'success' }, { name: 'worker', message: 'done' }]);
  expect(await ask(engine.name, 3, {})).toEqual({ status: 'success' });
  const { devices, priority_matrix } = await ask(engine.name, 1, requestOf(1));
  expect(priority_matrix).toEqual({ 'cpu:0': [[DEVICE], []] });

  expect((await ask(engine.name, 0, requestOf(0))).reply_msg).toBe('This engine has no device "rxe0".');
  const request = { ...requestOf(0), peer_nic_path: `${engine.name}@${DEVICE}`, local_gid: devices[0].gid };
  const [first, second] = [await ask(engine.name, 0, request), await ask(engine.name, 0, request)];
  expect(first).toMatchObject({
    local_nic_path: request.peer_nic_path,
    peer_nic_path: request.local_nic_path,
    reply_msg: '',
  });
  expect([second.qp_num.length, engine.stats().peers]).toEqual([3, 1]);
  expect((await ask(engine.name, 0, { ...request, ready_ack: true })).reply_msg).toBe('');
});

test('no address is rounded, and memory without keys is left out', () => {
  const addresses = [2n ** 53n + 1n, 2n ** 64n - 2n, 999_999_999_999_999n];
  const buffers = addresses.map((address) =>
    encodeBuffer({ name: '"9007199254740993\\', address, length: 1, keys: [1] }),
  );
  const closed = '{"addr":1,"length":1,"lkey":[1],"name":"cpu:0","rkey":[]}';
  const text = descriptorWith({ buffers: 'here' }).replace('"here"', `[${buffers},${closed}]`);
  expect(decodeDescriptor(decode(1, text)).buffers).toEqual(
    addresses.map((address) => ({ name: '"9007199254740993\\', address, length: 1, keys: [1] })),
  );
  for (const wrong of ['18446744073709551616', '9007199254740993.0', '1e19', '-1'])
    expect(() => decodeDescriptor(decode(1, text.replace(addresses[1], wrong)))).toThrow(/address/);
});

test.each([
  ['speaks HTTP', () => 'HTTP/1.1 400 Bad Request\r\n\r\n', 'ERR_RDMA_PROTOCOL', /message length/],
  ['says nothing', () => '', 'ECONNRESET', /P2PHANDSHAKE/],
  ['uses TCP', () => frame(1, descriptorWith({ protocol: 'tcp' })), 'ERR_RDMA_UNSUPPORTED', /"tcp"/],
  ['uses EFA', () => frame(1, descriptorWith({ protocol: 'efa' })), 'ERR_RDMA_UNSUPPORTED', /"efa"/],
  ['has no card', () => frame(1, descriptorWith({ devices: null, buffers: [] })), 'ERR_RDMA_NO_ROUTE', /that none/],
  [
    'has too many buffers',
    () => frame(1, descriptorWith({ buffers: Array(65_537).fill(0) })),
    'ERR_RDMA_PROTOCOL',
    /65537/,
  ],
  ['refuses without a word', (type) => frame(type, type === 1 ? DESCRIPTOR : 'null'), 'ERR_RDMA_REJECTED', /its log/],
  [
    'answers another',
    (type) => frame(type, recorded(OLD, 'answer', type).at(-1).text),
    'ERR_RDMA_PROTOCOL',
    /another request/,
  ],
])('opening an engine that %s fails with the cause', async (_, answer, code, message) => {
  const engine = await lab.engine();
  expect(await failure(engine.open(await lab.impostor(answer)))).toMatchObject({
    code,
    message: expect.stringMatching(message),
  });
  expect(engine.stats().segments).toBe(0);
});

test('queue pairs are never offered under the numbers of the last request', async () => {
  const offers = [];
  const name = await lab.impostor((type, text) => {
    if (type === 0) offers.push(String(JSON.parse(text).qp_num));
    return frame(type, type === 1 ? DESCRIPTOR : '{"reply_msg":"No"}');
  });
  const engine = await lab.engine();
  const { Bundle } = require('../../dist/mooncake/cards');
  // A driver may give a number again as soon as it is free.
  const lowest = new WeakMap();
  const held = new Set();
  const { close } = Bundle.prototype;
  jest.spyOn(Bundle.prototype, 'numbers', 'get').mockImplementation(function () {
    if (!lowest.has(this))
      lowest.set(
        this,
        range(9).find((number) => !held.has(number) && held.add(number)),
      );
    return [10 + 2 * lowest.get(this), 11 + 2 * lowest.get(this)];
  });
  jest.spyOn(Bundle.prototype, 'close').mockImplementation(function () {
    held.delete(lowest.get(this));
    close.call(this);
  });
  for (let count = 0; count < 3; count++) await failure(engine.open(name));
  jest.restoreAllMocks();
  expect(offers).toEqual(['10,11', '12,13', '14,15']);
});

test('silent callers keep nobody out, and raise no error', async () => {
  const engine = await lab.engine();
  const [, port] = engine.name.split(':');
  const silent = range(300).map(() =>
    connect({ host, port })
      .on('error', () => {})
      .resume(),
  );
  lab.keep({ close: () => silent.forEach((socket) => socket.destroy()) });
  await until(() => silent.filter(({ closed }) => closed).length === 300 - 256);
  expect([await ask(engine.name, 3, {}), engine.errors]).toEqual([{ status: 'success' }, []]);
});

describe.each(seedsWith(1))('with seed %d', (seed) => {
  const ODD = [
    'null',
    '[]',
    '{}',
    '-1',
    '1.5',
    '1e999',
    '"x"',
    'true',
    '18446744073709551615',
    '[[]]',
    '"\\u0000"',
    '""',
  ];
  function garble(random, text) {
    const tokens = text.match(/"[^"]*"|\d+|\[[^[\]{}]*\]|[^]/g);
    for (let count = 1 + random(2); count > 0; count--)
      tokens[random(tokens.length)] = random(5) === 0 ? '' : ODD[random(ODD.length)];
    return tokens.join('');
  }

  test('the decoders give a value or an error of their own', () => {
    const random = randomFrom(seed);
    const outcomes = new Set();
    for (let round = 0; round < 20_000; round++) {
      const fields = () => decode(random(5), garble(random, messages[random(messages.length)].text));
      try {
        outcomes.add(typeof [decodeDescriptor, decodeHandshake][random(2)](fields()));
      } catch (error) {
        outcomes.add(error.code ?? error.stack);
      }
    }
    expect([...outcomes].sort()).toEqual(['ERR_RDMA_PROTOCOL', 'ERR_RDMA_UNSUPPORTED', 'object']);
  });

  test('an engine outlives garbage, and holds no more for it than its peers', async () => {
    const random = randomFrom(seed);
    const { far, segment, address } = await lab.pair({ maxPeers: 3 });
    const before = holdings(DEVICE);
    const { devices } = await ask(far.name, 1, {});
    // A caller without a GID would be called back, at a port that is not this test's.
    const connecting = JSON.stringify({
      local_nic_path: 'x@y',
      peer_nic_path: `z@${DEVICE}`,
      qp_num: [2],
      local_gid: devices[0].gid,
    });
    for (let round = 0; round < 400; round++) {
      const type = random(5);
      const bytes = frame(type, garble(random, type === 0 ? connecting : recorded(NEW, 'request', 2)[0].text));
      if (random(4) === 0) bytes[random(9)] = random(256);
      await exchange(far.name, bytes.subarray(0, random(8) === 0 ? random(bytes.length) : Infinity), { ends: true });
    }
    await segment.write(Buffer.alloc(8), address);
    expect(
      far.errors.filter((message) => !/protocol|middle of a message|no device|name|maxPeers/.test(message)),
    ).toEqual([]);
    await eventually(() => expect(holdings(DEVICE).qp).toBeLessThanOrEqual(before.qp + 2));
    await far.expose(await lab.zeros(1), BOTH);
  });
});
