// A cache of Buffers of any size, which forgets those that were used longest ago. Usage: node server.js PORT [TRANSPORT]
const { listen } = require('rdma-verbs/rpc');

const [port, transport] = process.argv.slice(2);
const entries = new Map();
let freeBytes = 2 ** 30;

function remove(key) {
  freeBytes += entries.get(key)?.length ?? 0;
  entries.delete(key);
}

function put({ key, value }) {
  if (!Buffer.isBuffer(value)) throw new TypeError('The value must be a Buffer.');
  remove(key);
  entries.set(key, value);
  freeBytes -= value.length;
  while (freeBytes < 0) remove(entries.keys().next().value);
}

function get(key) {
  if (entries.has(key)) put({ key, value: entries.get(key) });
  return entries.get(key);
}

listen({ port, transport, methods: { put, get } }).then((server) => console.log(`On port ${server.address().port}`));
