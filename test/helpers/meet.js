const { once } = require('node:events');
const { connect, createServer } = require('node:net');
const { createInterface } = require('node:readline');
const { eventually } = require('./device');

const PORT = 7100;

async function dial(host) {
  const socket = connect(PORT, host);
  await once(socket, 'connect');
  return socket;
}

async function accept() {
  const [socket] = await once(createServer().listen(PORT), 'connection');
  return socket;
}

/** Gives a function that swaps a value with the other guest over TCP, and so also waits for it. */
async function meet(host) {
  const dials = process.env.RDMA_VERBS_GUEST === '1';
  const socket = await (dials ? eventually(() => dial(host), Infinity) : accept());
  const lines = createInterface(socket)[Symbol.asyncIterator]();
  return async (value = null) => {
    socket.write(`${JSON.stringify(value)}\n`);
    return JSON.parse((await lines.next()).value);
  };
}

module.exports = { meet };
