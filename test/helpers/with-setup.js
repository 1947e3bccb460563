// Lets the tables of behaviours run once more with `setup: 'tcp'`, in the suites that set RDMA_VERBS_TEST_SETUP.
const { rmSync } = require('node:fs');

const { RDMA_VERBS_TEST_SETUP: setup, RDMA_VERBS_DEVICE: device } = process.env;
/** What to add to the options of a client or a server. */
const SETUP = setup === undefined ? {} : { setup };

// Only a guest has such a device.
if (setup !== undefined && device === 'rxe0') rmSync('/dev/infiniband/rdma_cm', { force: true });

const isFunction = (value) => typeof value === 'function';

/** `rdma-verbs/net`, with `added` among the options of all that connects or listens. */
function withOptions(net, added) {
  const dialing =
    (connect) =>
    (...parameters) => {
      const [first, host] = parameters.filter((each) => !isFunction(each));
      const options = typeof first === 'object' ? first : { port: first, host };
      return connect({ ...options, ...added }, ...parameters.filter(isFunction));
    };
  const agent = (Agent) =>
    class extends Agent {
      constructor(options) {
        super({ ...options, ...added });
      }
    };
  return {
    ...net,
    connect: dialing(net.connect),
    createConnection: dialing(net.connect),
    connectTls: dialing(net.connectTls),
    createServer: (...parameters) =>
      net.createServer({ ...parameters.find((each) => !isFunction(each)), ...added }, parameters.find(isFunction)),
    serve: (server, options) => net.serve(server, { ...options, ...added }),
    connector: (options) => net.connector({ ...options, ...added }),
    Agent: agent(net.Agent),
    HttpsAgent: agent(net.HttpsAgent),
  };
}

const withSetup = (net) => (setup === undefined ? net : withOptions(net, SETUP));

module.exports = { SETUP, withOptions, withSetup };
