// Runs in: simulated
const { mkdirSync, mkdtempSync, rmSync, writeFileSync } = require('node:fs');
const http2 = require('node:http2');
const { tmpdir } = require('node:os');
const { join } = require('node:path');
const rdma = require('../helpers/with-setup').withSetup(require('rdma-verbs/net'));
const undici = require('undici');
const { makeCertificate } = require('./certificate');
const { ADDRESS: host } = require('../helpers/drivers');
const { next, useSockets } = require('../helpers/sockets');

const lab = useSockets(rdma);
const identity = makeCertificate();
const trust = { ca: identity.cert, servername: 'localhost' };

const originOf = (server, protocol) => ({ hostname: host, protocol, port: String(server.address().port) });

async function startServer() {
  const answer = (request, response) => response.end(request.httpVersion);
  const server = http2.createSecureServer({ ...identity, allowHTTP1: true }, answer);
  lab.later(() => server.close());
  await rdma.serve(server, { host });
  return server;
}

/** undici 8 does not run on Node 20. This calls a connector from where that release of undici would. */
function callerOfVersion(version) {
  const folder = mkdtempSync(join(tmpdir(), 'undici-'));
  lab.later(() => rmSync(folder, { recursive: true }));
  mkdirSync(join(folder, 'lib/dispatcher'), { recursive: true });
  writeFileSync(join(folder, 'package.json'), JSON.stringify({ version }));
  const client = join(folder, 'lib/dispatcher/client.js');
  writeFileSync(client, 'module.exports = (connect, origin, callback) => connect(origin, callback);');
  return require(client);
}

test.each([
  ['8.0.0', undefined, undefined, 'h2'],
  ['8.0.0', undefined, false, 'http/1.1'],
  ['8.0.0', false, undefined, 'http/1.1'],
  ['8.0.0', true, false, 'http/1.1'],
  ['7.16.0', undefined, undefined, 'http/1.1'],
  ['7.16.0', undefined, true, 'h2'],
  ['7.16.0', true, undefined, 'h2'],
])('undici %s, with allowH2 %s for the connector and %s for itself, gets %s', async (version, ours, its, expected) => {
  const origin = { ...originOf(await startServer(), 'https:'), allowH2: its };
  const connect = rdma.connector({ ...trust, allowH2: ours });
  const socket = await new Promise((resolve, reject) =>
    callerOfVersion(version)(connect, origin, (error, result) => (error ? reject(error) : resolve(result))),
  );
  expect(lab.own(socket).alpnProtocol).toBe(expected);
});

test('the installed undici speaks the version of HTTP that it does on TCP', async () => {
  const server = await startServer();
  const dispatcher = new undici.Agent({ connect: rdma.connector(trust) });
  lab.later(() => dispatcher.destroy());
  const { body } = await undici.request(`https://${host}:${server.address().port}`, { dispatcher });
  expect(await body.text()).toBe(parseInt(require('undici/package.json').version) >= 8 ? '2.0' : '1.1');
});

describe.each(['http:', 'https:'])('an attempt for %s', (protocol) => {
  const silentServer = () => lab.serve({ handshake: () => new Promise(() => {}) });

  test.each([
    ['with an error', Object.assign(new Error('Enough'), { code: 'ENOUGH' }), 'ENOUGH'],
    ['without one', undefined, 'ECANCELED'],
  ])('is cancelled by destroying its socket %s', async (_, reason, code) => {
    const callback = jest.fn();
    const socket = rdma.connector(trust)(originOf(await silentServer(), protocol), callback);
    await next(socket.destroy(reason), 'close');
    expect(callback.mock.calls).toEqual([[expect.objectContaining({ code }), null]]);
  });

  test('ends at its timeout', async () => {
    const origin = originOf(await silentServer(), protocol);
    const error = await new Promise((resolve) => rdma.connector({ ...trust, timeout: 20 })(origin, resolve));
    expect(error).toMatchObject({ code: 'ETIMEDOUT', message: expect.stringContaining('20 ms') });
  });

  test('through a Unix socket is refused', () => {
    const origin = { hostname: host, protocol, port: '1', socketPath: 'a.sock' };
    expect(() => rdma.connector()(origin, () => {})).toThrow(/socketPath/);
  });
});
