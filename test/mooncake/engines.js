// Engines that close when the test ends, and the wire as a stranger sees it.
const { once } = require('node:events');
const { connect, createServer } = require('node:net');
const { buffer } = require('node:stream/consumers');
const { createEngine } = require('rdma-verbs/mooncake');
const { useRpc } = require('../rpc/peers');

const BOTH = { read: true, write: true };

function useEngines(host) {
  const { keep, random, zeros } = useRpc({});
  const lab = {
    keep,
    random,
    zeros,
    // A guest on a busy host can stand still for seconds.
    async engine(options) {
      const engine = keep(await createEngine({ host, stallTimeout: 60_000, ...options }));
      engine.errors = [];
      return engine.on('handshakeError', ({ message }) => engine.errors.push(message));
    },
    /** `near` has opened `far`, which has exposed `pool`. */
    async pair(farOptions, nearOptions, length = 2 ** 20) {
      const [far, near, pool] = [await lab.engine(farOptions), await lab.engine(nearOptions), await random(length)];
      const exposed = await far.expose(pool, BOTH);
      return { far, near, pool, exposed, address: exposed.address, segment: await near.open(far.name) };
    },
    /** Answers each request with what `answer` gives for its type and its text. */
    async impostor(answer) {
      const server = createServer((socket) =>
        socket
          .on('error', () => {})
          .once('data', async (bytes) => socket.end(await answer(bytes[8], bytes.toString('utf8', 9)))),
      );
      keep({ close: () => server.close() });
      await once(server.listen(0, host), 'listening');
      return `${host}:${server.address().port}`;
    },
    /** Passes requests on to an engine. `before` may hold one up, and `after` may change or hold up its answer. */
    relay: (name, { before, after }) =>
      lab.impostor(async (type, text) => {
        await before?.(type);
        const answer = await ask(name, type, JSON.parse(text));
        await after?.(type, answer);
        return frame(type, JSON.stringify(answer));
      }),
    /** Another life of an engine, which exposes the same memory. */
    async restart(engine, pool) {
      await engine.close();
      const again = await lab.engine({ port: engine.name.split(':')[1] });
      await again.expose(pool, BOTH);
      return again;
    },
  };
  return lab;
}

function frame(type, text) {
  const header = Buffer.alloc(9, type);
  header.writeBigUInt64LE(BigInt(Buffer.byteLength(text) + 1));
  return Buffer.concat([header, Buffer.from(text)]);
}

/** Sends bytes to an engine, and gives all that it sends back. */
function exchange(name, bytes, { ends = false } = {}) {
  const [host, port] = name.split(':');
  const socket = connect({ host, port });
  socket[ends ? 'end' : 'write'](bytes);
  return buffer(socket).catch(() => Buffer.alloc(0));
}

/** The fields of the answer, if there is one. */
async function ask(name, type, fields) {
  const answer = await exchange(name, frame(type, JSON.stringify(fields)));
  return answer.length === 0 ? undefined : JSON.parse(answer.subarray(9));
}

module.exports = { ask, BOTH, exchange, frame, useEngines };
