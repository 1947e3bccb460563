const { once } = require('node:events');
const { join } = require('node:path');
const { Worker } = require('node:worker_threads');
const { ADDRESS } = require('./drivers');

/** Servers and sockets of `net`, which is node:net or rdma-verbs/net. All are closed after each test. */
function useSockets(net) {
  const cleanups = [];
  afterEach(() => cleanups.splice(0).forEach((cleanup) => cleanup()));
  const lab = {
    later: (cleanup) => cleanups.push(cleanup),
    own(socket) {
      lab.later(() => socket.on('error', () => {}).destroy());
      return socket;
    },
    async serve(options = {}, listener = () => {}) {
      const server = net.createServer(options, (socket) => listener(lab.own(socket)));
      server.on('group', (group) => lab.later(() => group.close()));
      lab.later(() => server.close());
      await once(server.listen(0, ADDRESS), 'listening');
      return server;
    },
    addressOf: (server) => ({ host: ADDRESS, port: server.address().port }),
    dial: (server, options) => lab.own(net.connect({ ...lab.addressOf(server), ...options })),
    /**
     * Runs a function in a worker, which has an event loop of its own to block or to run out of. It gets the module,
     * `values`, a way to send messages, and `require`. `reports` resolves with those once the worker has ended by itself.
     */
    startWorker(script, values, from = join(__dirname, '../../package.json')) {
      const source = `const { parentPort, workerData } = require('node:worker_threads');
        const load = require('node:module').createRequire(workerData.from);
        const net = require(workerData.helper).withSetup(load('rdma-verbs/net'));
        (${script})(net, workerData.values, (message) => parentPort.postMessage(message), load);`;
      const worker = new Worker(source, {
        eval: true,
        workerData: { from, values, helper: require.resolve('./with-setup') },
      });
      const messages = [];
      worker.on('message', (message) => messages.push(message));
      lab.later(() => worker.terminate());
      return { worker, reports: once(worker, 'exit').then(() => messages) };
    },
    /** The client's socket, the server's socket and the server. */
    async pair(clientOptions, serverOptions) {
      const server = await lab.serve(serverOptions);
      const client = lab.dial(server, clientOptions);
      const [[accepted]] = await Promise.all([once(server, 'connection'), once(client, 'connect')]);
      return [client, accepted, server];
    },
  };
  return lab;
}

/** The first argument of the next event. Unlike `once`, it does not mind an error on the way. */
const next = (emitter, name) => new Promise((resolve) => emitter.once(name, resolve));

/** All bytes until the end. Unlike `toArray`, it leaves the socket open. */
async function readAll(socket) {
  const chunks = [];
  await once(socket.on('data', (chunk) => chunks.push(chunk)).resume(), 'end');
  return Buffer.concat(chunks);
}

/** Reads until the socket closes, and gives the bytes and the events that ended it, with an error as its code. */
async function outcomeOf(socket) {
  const [chunks, events] = [[], []];
  for (const name of ['finish', 'end', 'error']) socket.on(name, (error) => events.push(error?.code ?? name));
  await next(socket.on('data', (chunk) => chunks.push(chunk)).resume(), 'close');
  return { bytes: Buffer.concat(chunks), events };
}

module.exports = { next, outcomeOf, readAll, useSockets };
