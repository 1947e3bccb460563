// Runs in: simulated, rxe, siw (--all)
// The ways in which a socket's life ends, where more is promised than node:net does, or a second event loop is needed.
const { randomBytes } = require('node:crypto');
const { execFileSync } = require('node:child_process');
const { once } = require('node:events');
const { setTimeout: delay } = require('node:timers/promises');
const net = require('../helpers/with-setup').withSetup(require('rdma-verbs/net'));
const { timeLimits } = require('../../dist/transport/link');
const { eventually } = require('../helpers/device');
const { ADDRESS, driver, testLogic } = require('../helpers/drivers');
const { next, outcomeOf, readAll, useSockets } = require('../helpers/sockets');

const lab = useSockets(net);
const usualLimits = { ...timeLimits };
afterEach(() => Object.assign(timeLimits, usualLimits));

const written = (socket, chunk) => new Promise((resolve) => socket.write(chunk, resolve));
const isDown = (socket) => eventually(() => expect(socket.adapter.link.isDown).toBe(true));

describe('with a reader whose event loop is blocked for longer than a closed socket lingers', () => {
  async function blockedReader() {
    const server = await lab.serve();
    const gate = new Int32Array(new SharedArrayBuffer(4));
    const script = (net, { address, gate }, report) => {
      const socket = net.connect(address, () => (report('blocked'), Atomics.wait(gate, 0, 0)));
      socket.on('end', () => report(socket.bytesRead)).resume();
    };
    const { worker, reports } = lab.startWorker(script, { address: lab.addressOf(server), gate });
    const [socket] = await Promise.all([next(server, 'connection'), next(worker, 'message')]);
    timeLimits.linger = 1000;
    const release = async () => {
      await delay(1500);
      Atomics.store(gate, 0, 1);
      Atomics.notify(gate, 0);
      return (await reports)[1];
    };
    return { socket, release };
  }

  testLogic('every write whose callback succeeded arrives after destroy, and then the end', async () => {
    const { socket, release } = await blockedReader();
    const results = [];
    for (let count = 0; count < 50; count++) {
      socket.write(Buffer.alloc(100), (error) => results.push(error?.code ?? 'taken'));
      await delay(5);
    }
    await once(socket.destroy(), 'close');
    const taken = results.lastIndexOf('taken') + 1;
    expect([results.length, taken > 0, await release()]).toEqual([50, true, 100 * taken]);
  });

  testLogic('the writes that had to wait go on when it does', async () => {
    const { socket, release } = await blockedReader();
    const reading = release();
    for (let count = 0; count < 50; count++) await written(socket, Buffer.alloc(100)).then(() => delay(5));
    socket.destroy();
    expect(await reading).toBe(5000);
  });
});

const LAST_STEPS = [
  ['ends', 'end', ['end', 'finish']],
  ['just stops', 'unref', ['ECONNRESET']],
  ['is destroyed', 'destroy', ['end', 'finish']],
];

// A worker takes seconds to start in a guest.
test.each(LAST_STEPS.slice(0, driver.software && !process.env.RDMA_VERBS_WHOLE ? 2 : 3))(
  'a writer that is not referenced and %s stays until its bytes have arrived',
  async (_, method, events) => {
    const server = await lab.serve({ pauseOnConnect: true, windowBytes: 65_536 });
    const script = (net, { address, method }) => {
      const socket = net.connect(address, async () => {
        socket.unref();
        for (let count = 0; count < 100; count++)
          await new Promise((resolve) => socket.write('x'.repeat(1000), resolve));
        socket[method]();
      });
    };
    const { reports } = lab.startWorker(script, { address: lab.addressOf(server), method });
    const socket = await next(server, 'connection');
    await delay(300);
    const [outcome] = await Promise.all([outcomeOf(socket), reports]);
    expect([outcome.bytes.length, outcome.events]).toEqual([100_000, events]);
  },
);

if (driver.software) {
  test('an answer from an address that has been removed does not finish', async () => {
    const host = ADDRESS.replace(/\d+$/, '78');
    const ip = (verb) => execFileSync('ip', ['address', verb, `${host}/32`, 'dev', process.env.RDMA_VERBS_INTERFACE]);
    const options = { allowHalfOpen: true, keepAliveInitialDelay: 500, keepAliveTimeout: 1500 };
    const server = net.createServer(options);
    lab.later(() => server.close());
    ip('add');
    // The device takes a moment to learn of it.
    await eventually(() => once(server.listen(0, host), 'listening'));
    const client = lab.own(net.connect({ ...options, host, port: server.address().port, localAddress: ADDRESS }));
    const heard = outcomeOf(client.end('question'));
    const accepted = lab.own(await next(server, 'connection'));
    await readAll(accepted);
    const said = outcomeOf(accepted);
    ip('del');
    await delay(100);
    accepted.end(Buffer.alloc(50_000));
    const [{ bytes }, { events }] = await Promise.all([heard, said]);
    expect([bytes.length, events]).toEqual([0, [expect.stringMatching(/^E[A-Z_]+$/)]]);
  });
}

describe('an error waits for the reader', () => {
  const message = randomBytes(60_000);

  /** A paused socket that has the whole message, and whose peer has gone. */
  async function abandoned(leave) {
    const [client, accepted] = await lab.pair({}, { pauseOnConnect: true, allowHalfOpen: true });
    await once(client.end(message), 'finish');
    await isDown(accepted, leave(client));
    return accepted;
  }

  test.each([
    ['one write', (socket, report) => socket.write('ack', report)],
    ['several', (socket, report) => ['a', 'b', 'c'].forEach((text) => socket.write(text, report))],
    ['a corked one', (socket, report) => (socket.cork(), socket.write('ack', report), socket.uncork())],
    ['a large one', (socket, report) => socket.write(Buffer.alloc(500_000), report)],
    ['a last one', (socket, report) => socket.end('ack', report)],
  ])('after %s to a peer that has gone, and no callback succeeds', async (_, write) => {
    const socket = await abandoned((client) => client.destroy());
    const codes = new Set();
    write(socket, (error) => codes.add(error?.code));
    await delay(50);
    const { bytes, events } = await outcomeOf(socket);
    expect([bytes.equals(message), events, [...codes]]).toEqual([true, ['end', 'EPIPE'], ['EPIPE']]);
  });

  test('after a reset, even one that iterates slowly', async () => {
    const [client, accepted] = await lab.pair({}, { pauseOnConnect: true });
    await written(client, Buffer.concat([message, message.subarray(0, 40_000)]));
    await eventually(() => expect(accepted.adapter.link.available).toBe(100_000));
    await isDown(accepted, client.resetAndDestroy());
    let length = 0;
    const reading = async () => {
      for await (const chunk of accepted) length += await delay(50, chunk.length);
    };
    await expect(reading()).rejects.toMatchObject({ code: 'ECONNRESET' });
    expect(length).toBe(100_000);
  });

  test('but not for ever, and read still finds the bytes', async () => {
    timeLimits.idleReader = 200;
    const socket = await abandoned((client) => client.destroy());
    expect((await next(socket.end('ack'), 'error')).code).toBe('EPIPE');
    expect(socket.read().equals(message)).toBe(true);
  });

  test('nor for one that wants more than will ever come', async () => {
    timeLimits.idleReader = 1e9;
    const [client, accepted] = await lab.pair();
    accepted.on('readable', () => accepted.read(100));
    client.write('half a record');
    await once(accepted, 'readable');
    client.resetAndDestroy();
    expect((await next(accepted, 'error')).code).toBe('ECONNRESET');
  });

  test('on the other channels of a group too', async () => {
    const server = await lab.serve();
    const [theirs, ours] = await Promise.all([
      next(server, 'group'),
      net.connectGroup({ ...lab.addressOf(server), channels: 2 }),
    ]);
    const closed = next(theirs, 'close');
    ours.channels[1].write(message);
    await eventually(() =>
      expect(theirs.channels[1].bytesRead + theirs.channels[1].adapter.link.available).toBe(60_000),
    );
    ours.channels[0].resetAndDestroy();
    await next(theirs.channels[0], 'close');
    const { bytes, events } = await outcomeOf(theirs.channels[1]);
    expect([bytes.equals(message), events, (await closed).code]).toEqual([true, ['ECONNRESET'], 'ECONNRESET']);
  });
});

test('what was written to the channels of a group outlasts its close', async () => {
  const server = await lab.serve();
  const [theirs, ours] = await Promise.all([
    next(server, 'group'),
    net.connectGroup({ ...lab.addressOf(server), channels: 3 }),
  ]);
  const data = randomBytes(100_000);
  for (const channel of ours.channels) channel.write(data);
  ours.close();
  const [error, ...received] = await Promise.all([next(theirs, 'close'), ...theirs.channels.map(readAll)]);
  expect([error, received.map((bytes) => bytes.equals(data))]).toEqual([undefined, [true, true, true]]);
});

test.each([
  ['it connects', false],
  ['the window is full', true],
])('destroy settles every callback while %s', async (_, connected) => {
  const server = await lab.serve({ pauseOnConnect: true }, (socket) => socket.on('error', () => {}));
  const socket = lab.dial(server);
  if (connected) await once(socket, 'connect');
  const callbacks = [
    written(socket, Buffer.alloc(500_000)),
    written(socket, 'x'),
    new Promise((resolve) => socket.end(resolve)),
  ];
  socket.destroy();
  expect((await Promise.all(callbacks)).map(({ code }) => code)).toEqual(['ECANCELED', 'ECANCELED', 'ECANCELED']);
});

test('a buffer that is taken away halfway fails its write', async () => {
  const [client, accepted] = await lab.pair({}, { pauseOnConnect: true });
  const bytes = new Uint8Array(500_000);
  const writing = written(
    client.on('error', () => {}),
    bytes,
  );
  structuredClone(bytes, { transfer: [bytes.buffer] });
  accepted.resume();
  expect((await writing).message).toMatch(/detached/);
});

testLogic('listeners that throw, and fake timers, stop nothing', async () => {
  const script = async (net, host, report) => {
    const { once } = require('node:events');
    process.removeAllListeners('warning');
    require('node:test').mock.timers.enable();
    const thrown = new Set();
    process.on('uncaughtException', ({ message }) => thrown.add(message));
    const thrower = (name) => () => {
      throw new Error(name);
    };
    const echo = (socket) => socket.pipe(socket);
    const server = net.createServer(echo).on('group', ({ channels }) => channels.forEach(echo));
    for (const name of ['connection', 'group']) server.on(name, thrower(name));
    await once(server.listen(0, host), 'listening');
    const address = { host, port: server.address().port };

    const group = await net.connectGroup({ ...address, channels: 1 });
    for (const socket of [net.connect(address).on('connect', thrower('connect')), group.channels[0]]) {
      let length = 0;
      socket.on('data', (chunk) => (length += chunk.length)).on('data', thrower('data'));
      await once(socket.setTimeout(20), 'timeout');
      socket.write(Buffer.alloc(300_000), thrower('write'));
      await new Promise((resolve) => socket.prependListener('data', () => socket.bytesRead === 300_000 && resolve()));
      await new Promise((resolve) => socket.end('x').on('close', resolve).on('close', thrower('close')));
      report(length);
    }
    await new Promise((resolve) => server.close(resolve));
    report([...thrown].sort());
  };
  const { reports } = lab.startWorker(script, ADDRESS);
  expect(await reports).toEqual([300_001, 300_001, ['close', 'connect', 'connection', 'data', 'group', 'write']]);
});
