// Starts the real Valkey inside a guest, for the tests and the benchmark.
const { start } = require('../helpers/processes');

const [RDMA_PORT, TCP_PORT] = [6379, 6380];

/** `rdma` and `tcp` are its two addresses. `stop` resolves once it has ended. */
async function startValkey() {
  const { RDMA_VERBS_VALKEY: program, RDMA_VERBS_ADDRESS: host } = process.env;
  if (!program) throw new Error('RDMA_VERBS_VALKEY must be the path of a valkey-server. Use `npm test -- valkey`.');
  const settings = {
    ...{ 'rdma-bind': host, 'rdma-port': RDMA_PORT, bind: '127.0.0.1', port: TCP_PORT },
    ...{ 'protected-mode': 'no', 'enable-debug-command': 'yes', save: '' },
  };
  const words = Object.entries(settings).flatMap(([name, value]) => [`--${name}`, String(value)]);
  const { child, done, printed } = start(program, words, { timeout: 900_000 });
  await printed(/Ready to accept connections rdma/);
  return {
    rdma: { host, port: RDMA_PORT },
    tcp: { host: '127.0.0.1', port: TCP_PORT },
    signal: (name) => child.kill(name),
    stop: (signal = 'SIGTERM') => (child.kill(signal), done),
  };
}

module.exports = { startValkey };
