// Runs in: simulated
const { ADDRESS } = require('../helpers/drivers');
const { startScript } = require('../helpers/processes');

const GIGABYTES = process.env.RDMA_VERBS_WHOLE ? 10 : 1;

async function streamBothWays(require, { place, count }) {
  const { connect, listen } = require('rdma-verbs/rpc');
  const server = await listen({ ...place, methods: { mirror: (_, { input }) => input } });
  const peer = await connect({ ...place, port: server.address().port });
  const item = Buffer.alloc(100_000);
  async function* input() {
    for (let number = 0; number < count; number++) yield (item.writeUInt32BE(number), item);
  }
  const sizes = [];
  let next = 0;
  for await (const bytes of peer.stream('mirror', null, { input: input() })) {
    if (bytes.readUInt32BE() !== next++) throw new Error('An item is out of place.');
    if (next % (count / 100) === 0) sizes.push(process.memoryUsage.rss() / 2 ** 20);
  }
  console.log(JSON.stringify(sizes));
  process.exit();
}

test.each(['rdma', 'tcp'])(
  `memory stays flat over a stream of ${GIGABYTES} GB each way, over %s`,
  async (transport) => {
    const place = { host: transport === 'tcp' ? '127.0.0.1' : ADDRESS, transport };
    const { stdout, stderr } = await startScript(streamBothWays, { place, count: GIGABYTES * 10_000 }).done;
    expect(stderr).toBe('');
    const sizes = JSON.parse(stdout);
    expect(sizes.length).toBe(100);
    // The garbage collector lets dead buffers pile up by some tens of mebibytes.
    expect(Math.max(...sizes.slice(30)) - Math.max(...sizes.slice(0, 30))).toBeLessThan(64);
    expect(Math.max(...sizes)).toBeLessThan(400);
  },
  900_000,
);
