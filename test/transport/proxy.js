// A TCP proxy, as stands between the clients and the servers of a cluster.
const { once } = require('node:events');
const { connect, createServer } = require('node:net');

const HEADER_BYTES = 8;

/** Calls back with each whole message of the set-up protocol. */
function onMessages(socket, listener) {
  let unread = Buffer.alloc(0);
  socket.on('data', (chunk) => {
    unread = Buffer.concat([unread, chunk]);
    while (unread.length >= HEADER_BYTES && unread.length >= HEADER_BYTES + unread.readUInt16BE(6)) {
      const message = unread.subarray(0, HEADER_BYTES + unread.readUInt16BE(6));
      unread = unread.subarray(message.length);
      listener(message);
    }
  });
}

/** With `alter`, which may change each message in place, it can carry only the set-up protocol. */
async function startProxy(target, { alter, host = '127.0.0.1', port = 0 } = {}) {
  const open = new Set();
  const proxy = {
    connections: 0,
    cut: (how = 'destroy') => open.forEach((socket) => socket[how]()),
    close: () => (server.close(), proxy.cut()),
  };
  const forward = (from, to) => {
    open.add(from);
    from.on('error', () => {}).on('close', () => (open.delete(from), to.destroySoon()));
    if (alter === undefined) from.pipe(to);
    else onMessages(from, (message) => (alter(message), to.write(message)));
  };
  const server = createServer({ noDelay: true }, (client) => {
    const upstream = connect({ ...target, noDelay: true });
    proxy.connections++;
    forward(client, upstream);
    forward(upstream, client);
  });
  await once(server.listen(port, host), 'listening');
  proxy.where = { host, port: server.address().port };
  proxy.address = () => proxy.where;
  return proxy;
}

module.exports = { onMessages, startProxy };
