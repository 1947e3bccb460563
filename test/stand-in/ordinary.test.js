// Runs in: cards
// The ordinary tests, for the stand-in to run as one card after another. In one file, the library is loaded only once.
const { driver } = require('../helpers/drivers');

const VERBS = [
  'operations',
  'batch',
  'datagrams',
  'windows',
  'shared-queues',
  'queue-pair-state',
  'isolation',
  'blocks',
];
const LAYERS = ['cm/connections', 'net/behaviour', 'rpc/over-rdma'];
/** One card of each transport, and the plain one that the sanitizers use. `--all` runs the layers on every card. */
const WITH_LAYERS = /^stand-in-(roce|iwarp|mlx5-infiniband)$/;

const files = VERBS.map((name) => `verbs/${name}`);
if (process.env.RDMA_VERBS_WHOLE || WITH_LAYERS.test(driver.name)) files.push(...LAYERS);
if (driver.name === 'stand-in-iwarp') files.push('rpc/faults');

describe.each(files)('%s', (file) => void require(`../${file}.test.js`));
