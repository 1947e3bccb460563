// Runs in: simulated, rxe (--all), siw (--all)
const { readFileSync } = require('node:fs');
const { getHeapCodeStatistics } = require('node:v8');
const { connect } = require('rdma-verbs/rpc');
const { ADDRESS, DEVICE } = require('../helpers/drivers');
const { collectGarbage } = require('../helpers/gc');
const { holdings } = require('../helpers/processes');
const { until, useRpc } = require('./peers');

const PEERS = process.env.RDMA_VERBS_WHOLE ? 1000 : 100;
const AT_ONCE = 10;
const TIME_LIMIT = 1_800_000;
const lab = useRpc({ host: ADDRESS, railTimeout: 60_000 });

test(
  `after ${PEERS} peers with 10 leases each, pinned memory, descriptors and the heap are flat`,
  async () => {
    const [pool, mine] = [await lab.random(4096), await lab.zeros(4096)];
    const lend = async (_, { peer }) => (await peer.lend(pool, { read: true })).token;
    const server = await lab.listen({ methods: { lend } });
    // The memory that is read into stays registered, beside the byte for confirmations.
    const mr = holdings(DEVICE).mr + 2;
    let open = 0;
    server.on('peer', (peer) => (open++, peer.once('close', () => open--)));
    async function visit() {
      const client = await connect({ host: ADDRESS, port: server.address().port, railTimeout: 60_000 });
      for (let count = 0; count < 9; count++) await (await client.lend(mine, { write: true })).revoke();
      await client.read(mine, await client.call('lend'));
      await client.close();
    }
    async function measureAfter(peers) {
      for (let count = 0; count < peers; count += AT_ONCE) await Promise.all(Array.from({ length: AT_ONCE }, visit));
      await until(() => open === 0 && holdings(DEVICE).mr <= mr);
      await collectGarbage(4);
      const pinned = /VmPin:.*/.exec(readFileSync('/proc/self/status', 'latin1'))?.[0];
      // The compiler goes on adding code for thousands of peers.
      const heap = process.memoryUsage().heapUsed - getHeapCodeStatistics().code_and_metadata_size;
      return { held: { ...holdings(DEVICE), pinned }, heap };
    }
    const [early, late] = [await measureAfter(PEERS / 10 + 50), await measureAfter(PEERS)];
    expect(late.held).toEqual(early.held);
    expect(late.heap - early.heap).toBeLessThan(2 ** 20);
  },
  TIME_LIMIT,
);
