// Runs in: simulated, rxe, siw (--all)
// Workers that share a port need no file, trust no other user, and lose no client when they close in order.
const { once } = require('node:events');
const { readFileSync } = require('node:fs');
const { text } = require('node:stream/consumers');
const { setTimeout: delay } = require('node:timers/promises');
const net = require('rdma-verbs/net');
const { ADDRESS: host, driver, testLogic } = require('../helpers/drivers');
const { startScript } = require('../helpers/processes');
const { freshPort } = require('../helpers/rollout');
const { useRpc } = require('../rpc/peers');
const { useSockets } = require('../helpers/sockets');

const lab = useSockets(net);
const calls = useRpc({ host, railTimeout: 60_000 });

async function join(port, name) {
  const server = net.createServer({ windowBytes: 4096 }, (socket) => socket.end(name));
  lab.later(() => server.close());
  await once(server.listen({ host, port, reusePort: true }), 'listening');
  return server;
}

const ask = (port) => text(net.connect({ host, port, windowBytes: 4096 }));

async function outliveOwner(require, { where, cleans }) {
  const { once } = require('node:events');
  const { mkdtempSync, rmSync } = require('node:fs');
  const { text } = require('node:stream/consumers');
  const net = require('rdma-verbs/net');
  process.env.TMPDIR = cleans ? mkdtempSync(`${require('node:os').tmpdir()}/shared-`) : '/proc/self';
  const servers = [...'abc'].map((name) => net.createServer((socket) => socket.end(name)));
  for (const server of servers) await once(server.listen({ ...where, reusePort: true }), 'listening');
  if (cleans) rmSync(process.env.TMPDIR, { recursive: true });
  await once(servers[0].close(), 'close');
  const names = new Set();
  for (let count = 0; count < 1000 && names.size < 2; count++) names.add(await text(net.connect(where)));
  console.log([...names].sort().join(''));
  for (const server of servers) server.close();
}

for (const [what, cleans] of Object.entries({ 'cannot be written': false, 'is cleaned': true })) {
  testLogic(`workers share a port although the temporary folder ${what}`, async () => {
    const where = { host, port: freshPort() };
    expect(await startScript(outliveOwner, { where, cleans }).done).toMatchObject({ stdout: 'bc\n', stderr: '' });
  });
}

/** Takes a name like the workers' and answers as an owner would, and then tries to enrol with the real owner. */
async function intrude(require, { prefix }) {
  const { readFileSync } = require('node:fs');
  const tcp = require('node:net');
  process.setuid(65_534);
  const squatted = prefix.padEnd(107, '0');
  tcp
    .createServer((socket) => socket.on('error', () => {}).pipe(socket))
    .listen(`\0${squatted}`, () => console.log('squatting'));
  await require('node:events').once(process.stdin, 'data');
  const names = readFileSync('/proc/net/unix', 'latin1').match(new RegExp(`${prefix}\\w+`, 'g'));
  const socket = tcp.connect(`\0${names.find((name) => name !== squatted)}`).on('error', () => {});
  socket.write(Uint8Array.of(0, 9));
  socket.on('data', () => console.log('verdict: enrolled')).on('close', () => console.log('verdict: dropped'));
}

// Only in a guest may a test become another user.
if (driver.software) {
  test('another user can neither pass for the owner nor enrol', async () => {
    const port = freshPort();
    const meetings = () => readFileSync('/proc/net/unix', 'latin1').match(/(?<=@)rdma-verbs\/\w+\//g) ?? [];
    const before = meetings();
    const first = await join(port, 'x');
    const prefix = meetings().find((name) => !before.includes(name));
    expect(prefix).toBeDefined();
    await once(first.close(), 'close');

    const intruder = startScript(intrude, { prefix });
    lab.later(() => intruder.child.kill('SIGKILL'));
    await intruder.printed(/squatting/);
    await join(port, 'a');
    await join(port, 'b');
    intruder.child.stdin.write('go');
    expect((await intruder.printed(/verdict: (\w+)/))[1]).toBe('dropped');
    expect([await ask(port), await ask(port), await ask(port), await ask(port)].sort().join('')).toBe('aabb');
  });
}

/** A worker that stays busy until `wake`, and closes in order after so many more turns of its event loop. */
async function startBusyWorker(layer, port, turns = 0) {
  const flag = new Int32Array(new SharedArrayBuffer(4));
  async function script(net, { layer, where, flag, turns }, report, load) {
    const methods = { echo: (value) => value };
    const server =
      layer === 'rpc'
        ? await load('rdma-verbs/rpc').listen({ ...where, methods })
        : net.createServer({ windowBytes: 4096 }, (socket) => socket.end('busy'));
    if (layer === 'net') await new Promise((resolve) => server.listen(where, resolve));
    report('listening');
    Atomics.wait(flag, 0, 0);
    for (let turn = 0; turn < turns; turn++) await new Promise(setImmediate);
    server.close();
  }
  const { worker } = lab.startWorker(script, { layer, where: { host, port, reusePort: true }, flag, turns });
  await once(worker, 'message');
  const wake = () => (Atomics.store(flag, 0, 1), Atomics.notify(flag, 0));
  lab.later(wake);
  return wake;
}

test.each([0, 1, 2])('a busy worker that closes after %i turns loses no client that was sent to it', async (turns) => {
  const port = freshPort();
  const owner = await join(port, 'owner');
  const wake = await startBusyWorker('net', port, turns);
  // Clients are dealt out in turn, so once the owner has had its half, the others wait for the worker.
  owner.on('connection', () => owner.stats().totalConnections === 10 && wake());
  const answers = await Promise.all(Array.from({ length: 20 }, () => ask(port)));
  expect(answers).toEqual(Array(20).fill(expect.stringMatching(/^(owner|busy)$/)));
});

testLogic('nor any peer', async () => {
  const port = freshPort();
  const owner = await calls.listen({ port, reusePort: true });
  const wake = await startBusyWorker('rpc', port);
  owner.on('peer', () => owner.peers.length === 5 && wake());
  const peers = await Promise.all(Array.from({ length: 10 }, () => calls.connect(owner)));
  expect(await Promise.all(peers.map((peer) => peer.call('echo', 1)))).toEqual(Array(10).fill(1));
});

testLogic("a server of Node's that owns the port closes only once another worker stands ready", async () => {
  const [port, events] = [freshPort(), []];
  const server = require('node:http').createServer();
  await net.serve(server, { host, port, reusePort: true });
  const wake = await startBusyWorker('net', port);
  const closing = once(server.close(), 'close').then(() => events.push('closed'));
  await delay(50);
  events.push('woken');
  wake();
  await closing;
  expect(events).toEqual(['woken', 'closed']);
});

test('a rolling restart of every worker, the owner first, loses no client', async () => {
  const port = freshPort();
  const servers = [await join(port, 'old'), await join(port, 'old')];
  let restarted = false;
  async function keepAsking() {
    const answers = [];
    while (!restarted) answers.push(await ask(port));
    return answers;
  }
  const asking = Promise.all(Array.from({ length: 4 }, keepAsking));
  for (let round = 0; round < (driver.standIn ? 10 : 2); round++) {
    servers.push(await join(port, 'new'));
    await once(servers.shift().close(), 'close');
    await Promise.race([asking, delay(20)]);
  }
  restarted = true;
  expect((await asking).flat()).toContain('old');
  expect(await ask(port)).toBe('new');
});
