// Runs in: valkey
// ioredis and iovalkey against the real Valkey. A client on TCP checks what the server really holds.
const { execFileSync } = require('node:child_process');
const { randomBytes } = require('node:crypto');
const { once } = require('node:events');
const { buffer, text } = require('node:stream/consumers');
const { setImmediate: nextTurn, setTimeout: delay } = require('node:timers/promises');
const Redis = require('ioredis');
const { connect, Connector } = require('rdma-verbs/valkey');
const { eventually, failure } = require('../helpers/device');
const { codeOf, promisedOutput } = require('../helpers/manual');
const { startNode, startScript } = require('../helpers/processes');
const { startValkey } = require('./start-server');

const KIB = 1024;
const [OUR_BUFFER, SERVER_BUFFER, SERVER_RECEIVES] = [128 * KIB, 1024 * KIB, 1024];

let server;
const clients = [];
beforeAll(async () => (server = await startValkey()));
afterEach(() => clients.splice(0).forEach((client) => client.disconnect()));
afterAll(() => server.stop());

/** `errors` has what the client reported. It does not connect again unless told to, which would hide a failure. */
async function open(options, Client = Redis) {
  const patient = { lazyConnect: true, connectTimeout: 60_000, retryStrategy: null };
  const client = new Client({ ...server.rdma, Connector, ...patient, ...options });
  clients.push(client);
  client.errors = [];
  await client.on('error', (error) => client.errors.push(error)).connect();
  return client;
}

const openTcp = () => open({ ...server.tcp, Connector: undefined });
const countTo = (length) => Array.from({ length }, (_, index) => index + 1);
const close = (client) => Promise.all([once(client, 'end'), client.disconnect()]);

test('values from 0 bytes to several buffers long arrive both ways', async () => {
  const [client, witness] = [await open(), await openTcp()];
  expect(await client.client('INFO')).toContain(`laddr=${server.rdma.host}:${server.rdma.port} `);
  for (const length of [0, 1, 4096, OUR_BUFFER - 1, OUR_BUFFER, OUR_BUFFER + 1, SERVER_BUFFER, 3 * SERVER_BUFFER + 7]) {
    const value = randomBytes(length);
    await client.set('value', value);
    const copies = [await witness.getBuffer('value'), await client.getBuffer('value')];
    expect([length, ...copies.map((copy) => copy.equals(value))]).toEqual([length, true, true]);
  }
});

test.each([4 * KIB, 5001, 2 * SERVER_BUFFER])('buffers of %d bytes carry a value of several', async (bufferBytes) => {
  const client = await open({ Connector: Connector.with({ bufferBytes }) });
  const value = randomBytes(2 * bufferBytes + 100);
  await client.set('value', value);
  expect((await client.getBuffer('value')).equals(value)).toBe(true);
});

test('10,000 pipelined commands are answered in order', async () => {
  const client = await open();
  const replies = await client.pipeline(countTo(10_000).map(() => ['incr', 'pipelined'])).exec();
  expect(replies).toEqual(countTo(10_000).map((count) => [null, count]));
});

test('more small commands than the server has receives wait while it is busy', async () => {
  const client = await open();
  const replies = [];
  // A stopped server is busy for exactly as long as the test needs.
  server.signal('SIGSTOP');
  try {
    // A turn for each, so that they are not merged.
    while (replies.length < 3 * SERVER_RECEIVES) await nextTurn(replies.push(client.incr('busy')));
    await delay(1000);
  } finally {
    server.signal('SIGCONT');
  }
  expect(await Promise.all(replies)).toEqual(countTo(replies.length));
});

test('a server that is busy with a command passes the keep-alive checks', async () => {
  const client = await open({ keepAlive: 200 });
  expect(await Promise.all([client.debug('SLEEP', 4), client.ping()])).toEqual(['OK', 'PONG']);
});

test('a subscriber gets every message, large ones too', async () => {
  const [subscriber, publisher] = [await open(), await open()];
  const messages = [...countTo(500).map(String), 'large'.repeat(OUR_BUFFER), 'last'];
  const received = [];
  subscriber.on('message', (channel, message) => received.push(message));
  await subscriber.subscribe('news');
  for (const message of messages) await publisher.publish('news', message);
  await eventually(() => expect(received.at(-1)).toBe('last'));
  expect(received).toEqual(messages);
});

test.each(['SIGTERM', 'SIGKILL'])('a client connects and subscribes again after %s and a restart', async (signal) => {
  const client = await open({ retryStrategy: () => 200, maxRetriesPerRequest: null });
  await client.subscribe('news');
  await server.stop(signal);
  await eventually(() => expect(client.errors.map(({ code }) => code)).toContain('ECONNREFUSED'), 90_000);
  const queued = client.ping();
  server = await startValkey();
  await queued;
  const [publisher, message] = [await open(), once(client, 'message')];
  await eventually(async () => expect(await publisher.publish('news', 'back')).toBe(1));
  expect(await message).toEqual(['news', 'back']);
});

test('iovalkey sets, gets, pipelines and disconnects', async () => {
  const client = await open({}, require('iovalkey'));
  const value = randomBytes(3 * OUR_BUFFER);
  await client.set('value', value);
  expect((await client.getBuffer('value')).equals(value)).toBe(true);
  const replies = await client.pipeline(countTo(100).map(() => ['incr', 'iovalkey'])).exec();
  expect(replies).toEqual(countTo(100).map((count) => [null, count]));
  await close(client);
  expect(client.errors).toEqual([]);
});

test('the bare stream carries a command, and ends when the server disconnects', async () => {
  const socket = connect(server.rdma);
  socket.write('ECHO hello\r\n');
  socket.once('readable', () => socket.write('QUIT\r\n'));
  // The server's disconnect can flush its last reply before that has left.
  expect(await text(socket)).toMatch(/^\$5\r\nhello\r\n(\+OK\r\n)?$/);
});

test('what is written before end() reaches the server', async () => {
  const socket = connect(server.rdma);
  await Promise.all([buffer(socket), once(socket.end('SET farewell written\r\n'), 'finish')]);
  expect(await (await openTcp()).get('farewell')).toBe('written');
});

test('closed connections leave nothing of ours in the kernel', async () => {
  // The device's totals would not do: the server keeps a domain and a completion queue for each client that has left.
  const ownCounts = () =>
    ['pd', 'cq', 'qp', 'mr', 'cm_id'].map((kind) => {
      const objects = JSON.parse(execFileSync('rdma', ['-j', 'resource', 'show', kind], { encoding: 'utf8' }));
      return objects.filter(({ pid }) => pid === process.pid).length;
    });
  for (let count = 0; count < 5; count++) await close(await open());
  const client = await open();
  expect(ownCounts()).not.toContain(0);
  await close(client);
  // The device's first shared completion queue stays, for the next link.
  await eventually(() => expect(ownCounts()).toEqual([0, 1, 0, 0, 0]));
});

test('an open socket keeps the process alive until unref()', async () => {
  const script = (require, address) => {
    const socket = require('rdma-verbs/valkey').connect(address);
    socket.setKeepAlive(true).write('BLPOP nothing 1\r\n');
    socket.on('data', (reply) => console.log(JSON.stringify(String(reply)), socket.unref().destroyed));
  };
  expect(await startScript(script, server.rdma).done).toMatchObject({ status: 0, stdout: '"*-1\\r\\n" false\n' });
});

test("the guide's opening example prints what it says, and exits", async () => {
  const [code] = codeOf('docs/valkey.md', 'js');
  const { done } = startNode(['--input-type=module', '--eval', `const host = '${server.rdma.host}';\n${code}`]);
  expect(await done).toMatchObject({ status: 0, stdout: promisedOutput(code), stderr: '' });
});

test.each([
  [1, 'console.log(await valkey.ping()); valkey.disconnect();', 'PONG\n'],
  [2, '', '+PONG\r\n\n'],
])("the guide's example %d works", async (index, ending, stdout) => {
  const code = `const { host, port } = ${JSON.stringify(server.rdma)};\n${codeOf('docs/valkey.md', 'js')[index]}${ending}`;
  expect(await startNode(['--input-type=module', '--eval', code]).done).toMatchObject({
    status: 0,
    stdout,
    stderr: '',
  });
});

test('a server that has too many clients is named as the cause', async () => {
  await (await openTcp()).config('SET', 'maxclients', 1);
  const error = await failure(text(connect(server.rdma)));
  expect(error).toMatchObject({ code: 'ECONNRESET', message: expect.stringContaining('maxclients') });
});
