// The stand-in has to be preloaded, so each scenario runs in a process of its own. It gets the `lab` below, sees nothing
// else around it, and returns what the test is to check.
const SCENARIO_LIMIT = 30_000;

function createLab() {
  const { standIn } = require('./control');
  const device = require('rdma-verbs').openDevice();
  const domain = device.createProtectionDomain();
  const failureOf = ({ code, status, operation, errno, vendorError, message }) => ({
    code,
    status,
    operation,
    errno,
    vendorError,
    message,
  });
  return {
    standIn,
    device,
    domain,
    source: domain.register(Uint8Array.from({ length: 256 }, (_, index) => index)),
    target: domain.allocate(256, { remoteRead: true, remoteWrite: true, remoteAtomic: true }),
    pair(options = {}, connectOptions = {}) {
      const [a, b] = [domain.createQueuePair(options), domain.createQueuePair(options)];
      a.connect(b.endpoint, connectOptions);
      b.connect(a.endpoint, connectOptions);
      return [a, b];
    },
    /** Two queue pairs connected through rdma_cm. */
    async connected(first = {}, second = first) {
      const { connections } = require('../helpers/device');
      const ends = await connections({ protectionDomain: domain, ...first }, { protectionDomain: domain, ...second });
      return ends.map(({ queuePair }) => queuePair);
    },
    /** 'ok' for each promise that resolves, and the facts of the error for each that does not. */
    outcomes: (promises) => Promise.all(promises.map((promise) => promise.then(() => 'ok', failureOf))),
    /** Raises an event as `standIn.raise` does, and keeps the process alive until `emitter` has emitted `name`. */
    async raise(event, emitter, name, queuePair) {
      const alive = setInterval(() => {}, 1000);
      const heard = require('node:events').once(emitter, name);
      standIn.raise(event, queuePair);
      const [value] = await heard;
      clearInterval(alive);
      return value instanceof Error ? failureOf(value) : value;
    },
  };
}

/** A scenario that is left waiting prints nothing, and so fails. */
async function onStandIn(scenario, values = {}, variables = {}) {
  const { variablesFor } = require('./profiles');
  const { startNode } = require('../helpers/processes');
  const lab = `require(${JSON.stringify(__filename)}).createLab()`;
  const report = '(result) => process.stdout.write(JSON.stringify(result), () => process.exit())';
  const script = `(${scenario})(${lab}, ${JSON.stringify(values)}).then(${report})`;
  const env = { ...process.env, ...variablesFor(variables.STAND_IN_PROFILE ?? 'roce'), ...variables };
  const ended = await startNode(['--eval', script], { env, timeout: SCENARIO_LIMIT }).done;
  if (ended.status !== 0 || ended.stdout === '') throw new Error(`The scenario failed: ${JSON.stringify(ended)}`);
  return JSON.parse(ended.stdout);
}

const onCard = (profile, scenario, values) => onStandIn(scenario, values, { STAND_IN_PROFILE: profile });

module.exports = { createLab, onCard, onStandIn };
