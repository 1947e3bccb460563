// Runs in: vm
const { useDeployed } = require('../helpers/deployed');

const [KIB, MIB] = [2 ** 10, 2 ** 20];
const run = useDeployed('test/memory/deployed.js');

const WHOLE = { sockets: 200, peers: 100, valueBytes: 3 * MIB, hugeBytes: 20 * MIB };
const SHORT = { sockets: 200, peers: 20, valueBytes: 600 * KIB, hugeBytes: 9 * MIB };
const cases = process.env.RDMA_VERBS_WHOLE
  ? [
      ['rxe', WHOLE],
      ['siw', WHOLE],
    ]
  : [['rxe', SHORT]];

test.each(cases)(
  'on %s, under 8 MiB of locked memory, no work fails and what is pinned falls back: %j',
  async (driver, plan) => {
    const guest = ['--device', driver, '--cpus', '2', '--memory', '2048', '--timeout', '1500'];
    const { echoes, values, huge, pinned } = await run(guest, JSON.stringify(plan));
    expect([echoes, values, huge]).toEqual([plan.sockets, plan.peers, [true, true]]);
    expect(pinned.idleSockets).toBeLessThanOrEqual(plan.sockets * 32 * KIB);
    expect(pinned.idlePeers).toBeLessThanOrEqual(plan.peers * 32 * KIB);
    expect(pinned.most).toBeGreaterThan(pinned.idlePeers + MIB);
    expect([pinned.quietSockets, pinned.quietPeers]).toEqual([pinned.idleSockets, pinned.idlePeers]);
  },
  1_600_000,
);
