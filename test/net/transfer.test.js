// Runs in: simulated, rxe, siw (--all)
const { randomBytes } = require('node:crypto');
const { once } = require('node:events');
const http = require('node:http');
const { setImmediate: nextTurn, setTimeout: delay } = require('node:timers/promises');
const tls = require('node:tls');
const net = require('rdma-verbs/net');
const { lockedMemory } = require('../../dist/verbs');
const { eventually } = require('../helpers/device');
const { ADDRESS, DEVICE, driver, testLogic } = require('../helpers/drivers');
const { holdings, start, startNode, startScript } = require('../helpers/processes');
const { exchangeRandom } = require('../helpers/random-stream');
const { next, readAll, useSockets } = require('../helpers/sockets');

const MiB = 1024 * 1024;
const lab = useSockets(net);

async function expectExchange(length, clientOptions, serverOptions) {
  const halfOpen = { allowHalfOpen: true };
  const [client, accepted] = await lab.pair({ ...halfOpen, ...clientOptions }, { ...halfOpen, ...serverOptions });
  const [ours, theirs] = await Promise.all([exchangeRandom(client, length), exchangeRandom(accepted, length)]);
  expect(ours).toEqual({ sent: theirs.received, received: theirs.sent, bytesRead: length });
}

const MEBIBYTES = driver.software && !process.env.RDMA_VERBS_WHOLE ? 8 : 64;
test(`${MEBIBYTES} MiB in random chunks, both ways at once`, () => expectExchange(MEBIBYTES * MiB), 400_000);

test('windows of odd and different sizes', () => expectExchange(MiB, { windowBytes: 4099 }, { windowBytes: 300_001 }));

// Under a limit on locked memory, a window grows less.
if (lockedMemory().limitBytes === Infinity) {
  const chosenSizes = [
    ['stays if the writer chose a size', { windowBytes: 100_000 }, {}, 8128],
    ['stays if the reader chose a size', {}, { windowBytes: 100_000 }, 100_000],
  ];
  test.each([['grows', {}, {}, MiB], ...(driver.software ? [] : chosenSizes)])(
    "a busy socket's window %s",
    async (_, clientOptions, serverOptions, windowBytes) => {
      const [client, accepted] = await lab.pair(clientOptions, serverOptions);
      const data = randomBytes(4 * MiB);
      const { sender } = client.adapter.link;
      client.end(data);
      // A slow reader has bytes in the old window when the stream moves.
      const chunks = [];
      for await (const chunk of accepted) chunks.push(await nextTurn(chunk));
      expect([Buffer.concat(chunks).equals(data), sender.windowBytes]).toEqual([true, windowBytes]);
    },
  );
}

test('single bytes, one to a turn, outlast the frame credit in both directions', async () => {
  const ends = (await lab.pair({ allowHalfOpen: true }, { allowHalfOpen: true })).slice(0, 2);
  const data = randomBytes(300);
  const received = Promise.all(ends.map(readAll));
  for (const byte of data) {
    for (const socket of ends) socket.write(Buffer.of(byte));
    await new Promise(setImmediate);
  }
  for (const socket of ends) socket.end();
  expect(await received).toEqual([data, data]);
});

test('a stalled reader stops the writer, and the chunks that it kept stay as they were', async () => {
  const keepAlive = { keepAliveInitialDelay: 50 };
  const [client, accepted] = await lab.pair(keepAlive, keepAlive);
  const data = randomBytes(2 * MiB);
  let written = 0;
  const writing = (async () => {
    while (written < data.length)
      if (!client.write(data.subarray(written, (written += 8192)))) await once(client, 'drain');
    client.end();
  })();
  await eventually(() => expect(written).toBeGreaterThan(112 * 1024));
  await delay(1000);
  const before = process.memoryUsage().arrayBuffers;
  await delay(1000);
  expect(process.memoryUsage().arrayBuffers - before).toBeLessThan(256 * 1024);
  expect(written).toBeLessThan(400 * 1024);
  expect(accepted.readableLength).toBeLessThan(200 * 1024);
  expect((await readAll(accepted)).equals(data)).toBe(true);
  await writing;
});

test('onread without a buffer lends the window, which holds still while the callback writes', async () => {
  const data = randomBytes(3 * MiB);
  const server = await lab.serve({ allowHalfOpen: true }, (socket) => socket.end(data).resume());
  const parts = [];
  const callback = (length, bytes) => {
    if (parts.length < 20) socket.write(Buffer.alloc(60_000));
    parts.push(Buffer.from(bytes.subarray(0, length)));
  };
  const socket = lab.dial(server, { onread: { callback } });
  await once(socket, 'close');
  expect([Buffer.concat(parts).equals(data), socket.bytesRead]).toEqual([true, data.length]);
});

test('HTTP reuses one socket', async () => {
  const httpServer = http.createServer((request, response) => request.pipe(response));
  const handshakes = [];
  const server = await lab.serve({ allowHalfOpen: true }, (socket) => {
    handshakes.push(String(socket.peerHandshake));
    httpServer.emit('connection', socket);
  });
  const agent = new net.Agent({ keepAlive: true, handshake: 'token' });
  lab.later(() => agent.destroy());
  const reused = [];
  for (const length of [0, 10, 300_000]) {
    const body = randomBytes(length);
    const request = http.request({ ...lab.addressOf(server), method: 'POST', agent }).end(body);
    const [response] = await once(request, 'response');
    expect(Buffer.concat(await response.toArray()).equals(body)).toBe(true);
    reused.push(request.reusedSocket);
  }
  expect([reused, handshakes]).toEqual([[false, true, true], ['token']]);
});

test('TLS', async () => {
  const psk = randomBytes(32);
  const tlsServer = tls.createServer({ pskCallback: () => psk }, (socket) => socket.pipe(socket));
  const server = await lab.serve({ allowHalfOpen: true }, (socket) => tlsServer.emit('connection', socket));
  const pskCallback = () => ({ psk, identity: 'test' });
  const secure = tls.connect({ socket: lab.dial(server), pskCallback, checkServerIdentity: () => undefined });
  await once(secure, 'secureConnect');
  expect(secure.getProtocol()).toBe('TLSv1.3');
  const data = randomBytes(300_000);
  expect((await readAll(secure.end(data))).equals(data)).toBe(true);
});

testLogic('the HTTP example runs to its end', async () => {
  const { status, stdout } = await startNode(['examples/http.js']).done;
  expect([status, stdout]).toEqual([0, expect.stringMatching(/\/first.*new socket\n.*\/second.*reused socket\n/)]);
});

test('closed sockets leave nothing behind', async () => {
  const server = await lab.serve({}, (socket) => socket.on('error', () => {}).resume());
  const use = async (method) => {
    const socket = lab.dial(server);
    await once(socket, 'connect');
    await once(socket[method](), 'close');
  };
  await use('end');
  await eventually(() => expect(holdings(DEVICE).mr).toBe(0));
  const before = holdings(DEVICE);
  for (const method of ['end', 'destroy', 'resetAndDestroy']) await use(method);
  await eventually(() => expect(holdings(DEVICE)).toEqual(before), 8000);
});

// These need a second process.
if (!driver.standIn) {
  test('a peer whose event loop is stopped is alive, and one that is killed is not', async () => {
    const server = await lab.serve({ keepAliveInitialDelay: 100, keepAliveTimeout: 2000 });
    const script = (require, address) => require('rdma-verbs/net').connect(address);
    const { child } = startScript(script, lab.addressOf(server));
    lab.later(() => child.kill('SIGKILL'));
    const socket = await next(server, 'connection');
    const failed = next(socket, 'error');
    child.kill('SIGSTOP');
    await delay(3000);
    expect(socket.readyState).toBe('open');
    child.kill('SIGKILL');
    expect((await failed).code).toBe('ECONNRESET');
  });

  test('an unprivileged user with 768 KiB of lockable memory holds 24 sockets, and unref lets it exit', async () => {
    const script = async (require, address) => {
      const { once } = require('node:events');
      const { connect } = require('rdma-verbs/net');
      // Loads the addon while its file can still be read.
      require('rdma-verbs').listDevices();
      if (process.getuid() === 0) process.setuid(65_534);
      const sockets = [];
      let pinned;
      try {
        for (;;) {
          const socket = connect(address);
          await once(
            socket.setEncoding('utf8').on('connect', () => socket.write('x')),
            'data',
          );
          if (sockets.push(socket) === 24) pinned = require('node:fs').readFileSync('/proc/self/status', 'utf8');
          if (sockets.length === 100) throw new Error('There is no limit');
        }
      } catch ({ code }) {
        console.log(
          JSON.stringify({ code, held: sockets.length, kibibytes: Number(/VmPin:\s*(\d+)/.exec(pinned)?.[1]) }),
        );
      }
      for (const socket of sockets) socket.unref();
    };
    const server = await lab.serve({}, (socket) => socket.on('error', () => {}).pipe(socket));
    const source = `(${script})(require, ${JSON.stringify({ host: ADDRESS, port: server.address().port })})`;
    const limited = ['-c', 'ulimit -l 768 && exec "$@"', 'sh', process.execPath, '--eval', source];
    const { status, stdout, stderr } = await start('sh', limited).done;
    expect([status, stderr]).toEqual([0, '']);
    const { code, held, kibibytes } = JSON.parse(stdout);
    expect(code).toBe('ERR_RDMA_MEMLOCK');
    expect(held).toBeGreaterThanOrEqual(24);
    expect(kibibytes).toBeGreaterThan(0);
    expect(kibibytes).toBeLessThanOrEqual(24 * 32);
  });
}
