// Runs in: simulated, rxe, siw (--all)
// Random lives of an HTTP server and its client, with random settings, aborts and stray bytes. Each is played on
// node:net and on ours, and both must tell the same story. Every step waits for an event, so a life has one right
// story.
const { randomBytes } = require('node:crypto');
const { once } = require('node:events');
const http = require('node:http');
const http2 = require('node:http2');
const https = require('node:https');
const tcp = require('node:net');
const { setTimeout: delay } = require('node:timers/promises');
const tls = require('node:tls');
const { runInThisContext } = require('node:vm');
const fc = require('fast-check');
const rdma = require('../helpers/with-setup').withSetup(require('rdma-verbs/net'));
const { makeCertificate } = require('./certificate');
const { ADDRESS: host, driver } = require('../helpers/drivers');
const { next } = require('../helpers/sockets');
const { testWithSeeds } = require('../helpers/seeds');

const numRuns = (driver.software ? 2 : 25) * (process.env.RDMA_VERBS_WHOLE ? 5 : 1);
const standIn = driver.standIn ? require('../stand-in/control').standIn : undefined;
const identity = makeCertificate();
const trust = { secureContext: tls.createSecureContext({ ca: identity.cert }), servername: 'localhost' };
const BYTES = randomBytes(300_000);
const STRAY_RESPONSE = 'HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nstray';
const NONSENSE = 'This is no protocol that anyone here speaks.\r\n\r\n';

const MODEL = {
  serve: (server) => once(server.listen(0, host), 'listening'),
  connect: tcp.connect,
  connectTls: tls.connect,
  Agent: http.Agent,
  HttpsAgent: https.Agent,
};
const OURS = { ...rdma, serve: (server) => rdma.serve(server, { host }) };

// Node warns of each time that it cuts down, through the real `process` and not jest's copy.
beforeAll(() => jest.spyOn(runInThisContext('process'), 'emitWarning').mockImplementation(ignore));
afterAll(() => jest.restoreAllMocks());

afterEach(() => standIn?.restore());

function ignore() {}

/** What can become of a request, by who acts and when. */
const FATES = [
  ...['completes', 'completes', 'server closes after it', 'stranger sends nonsense'],
  ...['client aborts at once', 'client aborts on connecting', 'client aborts on arrival', 'client aborts midway'],
  ...['server aborts on arrival', 'server aborts midway'],
];
const FATES_OF_VERSION = {
  1: ['server answers nonsense', 'stray response follows', 'stray request follows'],
  2: ['client leaves at once', 'client leaves on connecting', 'client leaves midway', 'server leaves midway'],
};

function lives(version) {
  const of = fc.constantFrom;
  // No time is short enough to run out.
  const time = of(0, 3_600_000, 2 ** 31, 2 ** 40);
  const keepAliveDelay = of(0, 1, 1000, 2 ** 31, Infinity);
  const highWaterMark = of(undefined, 100, 1 << 20);
  const size = of(0, 1, 5000, 70_000, BYTES.length);
  const request = fc.record({ fate: of(...FATES, ...FATES_OF_VERSION[version]), upload: size, download: size });
  return fc.record({
    server: fc.record({
      highWaterMark,
      noDelay: fc.boolean(),
      keepAlive: fc.boolean(),
      keepAliveInitialDelay: keepAliveDelay,
    }),
    limits: fc.record({ timeout: time, keepAliveTimeout: time }),
    client: fc.record({
      keepAlive: of(true, true, false),
      keepAliveMsecs: keepAliveDelay,
      maxSockets: of(1, Infinity),
      scheduling: of('fifo', 'lifo'),
      timeout: time,
      highWaterMark,
    }),
    // Milliseconds that the stand-in may take for each request, so that confirmations come late as on a real device.
    latency: of(0, 0, 2),
    requests: fc.array(request, { minLength: 2, maxLength: 5 }),
  });
}

/** Reads a body until its stream closes, and says whether it was the expected one. */
async function bodyOf(stream, length, lastEvent = 'close') {
  const chunks = [];
  await next(
    stream.on('error', ignore).on('data', (chunk) => chunks.push(chunk)),
    lastEvent,
  );
  const body = Buffer.concat(chunks);
  if (!body.equals(BYTES.subarray(0, body.length))) return 'wrong bytes';
  return body.length === length ? 'whole' : `${body.length} of ${length} bytes`;
}

const closed = (socket) => socket.closed || next(socket, 'close');

/** A server that leaves each request to the test, and a way to dial it. */
async function stage(net, { version, secure }, life) {
  const create = [
    [http.createServer, https.createServer],
    [http2.createServer, http2.createSecureServer],
  ][version - 1][Number(secure)];
  const server = create({ ...identity, ...life.server }, (request, response) => {
    request.on('error', ignore);
    server.emit(request.url, request, response);
  });
  Object.assign(server, life.limits);
  await net.serve(server);
  const address = { host, port: server.address().port };
  const dial = (options) => (secure ? net.connectTls : net.connect)({ ...address, ...trust, ...options });
  return { net, secure, server, address, dial };
}

/** Resolves with the server's side of a request once that has been read. */
async function arrivalOf({ server }, path, { upload }, story) {
  const [request, response] = await once(server, path);
  story.push(`upload: ${await bodyOf(request, upload, 'end')}`);
  return response;
}

async function sendNonsense({ net, address }, story) {
  const socket = net.connect(address).on('error', ignore);
  const chunks = [];
  socket.on('data', (chunk) => chunks.push(chunk)).write(NONSENSE);
  await closed(socket);
  story.push(`stranger: ${/^HTTP.*/.exec(Buffer.concat(chunks))?.[0] ?? 'closed'}`);
}

function clientOfVersion1(scene, settings, story) {
  const { net, secure, address } = scene;
  const agent = new (secure ? net.HttpsAgent : net.Agent)({ ...settings, ...trust });

  async function ask(path, plan) {
    const { fate, upload, download } = plan;
    const request = (secure ? https : http).request({ ...address, agent, path, method: 'POST' });
    const failed = next(request, 'error').then(({ code }) => story.push(`request: ${code}`));
    const over = next(request, 'close');
    if (fate === 'client aborts at once') return Promise.all([request.destroy(), failed, over]);
    const socket = await next(request, 'socket');
    if (fate === 'client aborts on connecting') {
      if (socket.connecting) await once(socket, 'connect');
      return Promise.all([request.destroy(), failed, over]);
    }
    request.end(BYTES.subarray(0, upload));
    const response = await arrivalOf(scene, path, plan, story);
    // The response before it may not have finished yet, and then this one waits for the socket.
    const accepted = response.socket ?? (await next(response, 'socket'));
    if (fate === 'client aborts on arrival') request.destroy();
    if (fate === 'server aborts on arrival') response.destroy();
    if (fate === 'server answers nonsense') accepted.write(NONSENSE);
    if (/on arrival|answers nonsense/.test(fate)) return Promise.all([failed, over, closed(accepted)]);

    if (fate === 'server closes after it') response.setHeader('connection', 'close');
    if (fate.endsWith('midway')) response.write(BYTES.subarray(0, 1));
    else response.end(BYTES.subarray(0, download));
    const [answer] = await once(request, 'response');
    const body = bodyOf(answer, fate.endsWith('midway') ? 2 : download);
    if (fate.endsWith('midway')) {
      await once(answer, 'data');
      (fate.startsWith('client') ? request : response).destroy();
      await closed(accepted);
    }
    story.push(`${answer.statusCode}: ${await body}, complete: ${answer.complete}, error: ${answer.errored?.code}`);
    await over;
    if (!fate.startsWith('stray') || !Object.values(agent.freeSockets).flat().includes(socket)) return;

    if (fate === 'stray request follows') return Promise.all([socket.write(NONSENSE), closed(socket)]);
    const { bytesRead } = socket;
    accepted.write(STRAY_RESPONSE);
    // Older releases of Node drop the bytes and keep the socket, for which there is no event.
    while (!socket.closed && !(socket.bytesRead > bytesRead)) await delay(1);
  }

  return { ask, close: () => agent.destroy() };
}

function clientOfVersion2(scene, { timeout, highWaterMark }, story) {
  let session;
  let socket;

  function open() {
    socket = scene.dial({ ALPNProtocols: ['h2'], highWaterMark });
    session = http2.connect(`http${scene.secure ? 's' : ''}://localhost`, { createConnection: () => socket });
    session.on('error', ignore).setTimeout(timeout);
  }

  async function leave(how) {
    const gone = next(session, 'close');
    how();
    await gone;
    session = undefined;
  }

  async function ask(path, plan) {
    const { fate, upload, download } = plan;
    if (session === undefined) open();
    if (fate.endsWith('on connecting') && socket.connecting) await once(socket, 'connect');
    if (/leaves (at once|on connecting)/.test(fate)) return leave(() => session.destroy());
    const stream = session.request({ ':path': path, ':method': 'POST' });
    const body = bodyOf(stream, fate.endsWith('midway') ? 2 : download);
    if (/at once|on connecting/.test(fate)) return Promise.all([stream.destroy(), body]);
    stream.end(BYTES.subarray(0, upload));
    const response = await arrivalOf(scene, path, plan, story);
    const served = response.stream;
    const over = next(served, 'close');
    const acts = {
      'client aborts': () => stream.close(http2.constants.NGHTTP2_CANCEL),
      'server aborts': () => served.destroy(new Error('It gives up')),
      'client leaves': () => leave(() => session.destroy()),
      'server leaves': () => leave(() => served.session.destroy()),
      'server closes': () => leave(() => (served.session.close(), response.end(BYTES.subarray(0, download)))),
    };
    if (fate.endsWith('midway')) await Promise.all([response.write(BYTES.subarray(0, 1)), once(stream, 'data')]);
    const act = acts[fate.split(' ', 2).join(' ')] ?? (() => response.end(BYTES.subarray(0, download)));
    await Promise.all([act(), over]);
    story.push(`body: ${await body}`);
    // Where a whole session goes, the code depends on whether its last frame beats the end of the connection.
    if (!fate.includes('leaves')) story.push(`codes: ${stream.rstCode} at the client, ${served.rstCode} at the server`);
  }

  return { ask, close: () => session?.destroy() };
}

/** Without this, a step whose event never comes would end in jest's timeout, which names neither life nor step. */
function play(net, protocol, life) {
  const story = [];
  let timer;
  const stuck = new Promise((_, reject) => {
    const message = () => `It is stuck on ${net === OURS ? 'ours' : 'node:net'} after: ${story.join('; ')}`;
    timer = setTimeout(() => reject(new Error(message())), 120_000);
  });
  return Promise.race([tell(story, net, protocol, life), stuck]).finally(() => clearTimeout(timer));
}

async function tell(story, net, protocol, life) {
  const scene = await stage(net, protocol, life);
  const client = (protocol.version === 1 ? clientOfVersion1 : clientOfVersion2)(scene, life.client, story);
  try {
    for (const [index, plan] of life.requests.entries()) {
      story.push(plan.fate);
      if (plan.fate === 'stranger sends nonsense') await sendNonsense(scene, story);
      await client.ask(`/${index}`, plan);
    }
  } finally {
    client.close();
    scene.server.close();
  }
  // It closes only once every connection has.
  await once(scene.server, 'close');
  return story;
}

describe.each([
  ['HTTP/1.1', { version: 1, secure: false }],
  ['HTTPS', { version: 1, secure: true }],
  ['HTTP/2', { version: 2, secure: false }],
  ['HTTP/2 with TLS', { version: 2, secure: true }],
])('%s', (_, protocol) => {
  const playBoth = (seed) => {
    const property = fc.asyncProperty(lives(protocol.version), async (life) => {
      const expected = await play(MODEL, protocol, life);
      standIn?.delay(0, life.latency, seed);
      expect(await play(OURS, protocol, life)).toEqual(expected);
    });
    return fc.assert(property, { seed, numRuns, endOnFailure: true, includeErrorInReport: true });
  };
  testWithSeeds('does what it does on node:net', 1, playBoth, 600_000);
});

test('an HTTPS server takes a long request that closely follows its long response', async () => {
  const protocol = { version: 1, secure: true };
  const requests = [
    { fate: 'completes', upload: 1, download: 300_000 },
    { fate: 'completes', upload: 70_000, download: 0 },
  ];
  const life = { server: { highWaterMark: 1 << 20 }, limits: {}, client: { keepAlive: true, maxSockets: 1 }, requests };
  const expected = await play(MODEL, protocol, life);
  for (let round = 0; round < (driver.software ? 1 : 15); round++) {
    expect(await play(OURS, protocol, life)).toEqual(expected);
  }
});
