// One kind of work that services do with sockets, with both ends in this process, over rdma-verbs/net or node:net.
// It prints the nanoseconds of each operation in each round as JSON: `user` and `system` CPU time, and `elapsed`.
// Usage: node service.js module=rdma-verbs/net work=echo warmUp=30000 operations=5000 rounds=5 [sockets=1] [onread=copy|lend]
const { once } = require('node:events');
const http = require('node:http');

const settings = { sockets: 1, ...Object.fromEntries(process.argv.slice(2).map((word) => word.split('='))) };
const net = require(settings.module);
// TCP gets the loopback interface, which is its cheapest way.
const host = settings.module === 'node:net' ? '127.0.0.1' : process.env.RDMA_VERBS_ADDRESS;

const MESSAGE = Buffer.alloc(64, 1);
const CHUNK = Buffer.alloc(65_536, 1);
const AT_ONCE = 20;

async function serve(listener, options) {
  const server = net.createServer({ noDelay: true, ...options }, listener);
  await once(server.listen(0, host), 'listening');
  return { host, port: server.address().port, noDelay: true };
}

async function open(options) {
  const socket = net.connect(options);
  await once(socket, 'connect');
  return socket;
}

// Each prepares, and gives a function that does `count` operations and then calls back.
const WORK = {
  /** Each socket has one message under way. */
  async echo() {
    const address = await serve((socket) => socket.on('data', (chunk) => socket.write(chunk)));
    const sockets = [];
    while (sockets.length < settings.sockets) {
      const length = Math.min(AT_ONCE, settings.sockets - sockets.length);
      sockets.push(...(await Promise.all(Array.from({ length }, () => open(address)))));
    }
    let [unsent, unanswered, finish] = [0, 0, undefined];
    for (const socket of sockets) {
      let received = 0;
      socket.on('data', ({ length }) => {
        if ((received += length) < MESSAGE.length) return;
        received = 0;
        if (unsent-- > 0) socket.write(MESSAGE);
        if (--unanswered === 0) finish();
      });
    }
    return (count, callback) => {
      [unsent, unanswered, finish] = [count, count, callback];
      for (const socket of sockets) if (unsent-- > 0) socket.write(MESSAGE);
    };
  },

  /** The server writes, since only a client can have `onread`. */
  async stream() {
    let [writer, unsent, awaited, finish] = [undefined, 0, 0, undefined];
    const pump = () => {
      while (unsent > 0 && (unsent--, writer.write(CHUNK)));
    };
    const take = (length) => void ((awaited -= length) === 0 && finish());
    const buffer = settings.onread === 'copy' ? Buffer.alloc(CHUNK.length) : undefined;
    const onread = settings.onread && { buffer, callback: take };
    await new Promise((resolve) => {
      void serve((socket) => resolve((writer = socket.on('drain', pump)))).then((address) =>
        net.connect({ ...address, onread }).on('data', ({ length }) => take(length)),
      );
    });
    return (count, callback) => {
      [unsent, awaited, finish] = [count, count * CHUNK.length, callback];
      if (!writer.writableNeedDrain) pump();
    };
  },

  async connect() {
    const address = await serve((socket) => socket.resume());
    return async (count, callback) => {
      for (let done = 0; done < count; done++) await once((await open(address)).end(), 'close');
      callback();
    };
  },

  async http() {
    const httpServer = http.createServer((_, response) => response.end(MESSAGE));
    const { port } = await serve((socket) => httpServer.emit('connection', socket), { allowHalfOpen: true });
    const agent = new (net.Agent ?? http.Agent)({ keepAlive: true });
    return function request(count, callback) {
      if (count === 0) return callback();
      http.get({ host, port, agent }, (response) => {
        if (response.statusCode !== 200) throw new Error(`A request got the status ${response.statusCode}.`);
        response.resume().on('end', () => process.nextTick(request, count - 1, callback));
      });
    };
  },
};

async function main() {
  const work = await WORK[settings.work]();
  const run = (count) => new Promise((resolve) => work(count, resolve));
  const operations = Number(settings.operations);
  // In parts, so that the code which starts and ends a round is compiled too.
  for (let part = 0; part < 5; part++) await run(Math.ceil(settings.warmUp / 5));
  const rounds = [];
  while (rounds.length < settings.rounds) {
    const [began, before] = [performance.now(), process.cpuUsage()];
    await run(operations);
    const { user, system } = process.cpuUsage(before);
    const each = (microseconds) => (microseconds * 1000) / operations;
    rounds.push({ user: each(user), system: each(system), elapsed: each((performance.now() - began) * 1000) });
  }
  console.log(JSON.stringify(rounds));
  process.exit();
}

void main();
