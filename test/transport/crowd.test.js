// Runs in: vm
const { useDeployed } = require('../helpers/deployed');
const { BOOT_TIMEOUT } = require('../helpers/guests');

const run = useDeployed('test/transport/crowd.js');

test(
  "100 'auto' HTTP clients at once, and 20 peers, are all served, by RDMA as far as the locked memory goes",
  async () => {
    const { clients, ...short } = await run(['--cpus', '1']);
    expect(clients).toEqual({ rdma: 100 });
    const both = { rdma: expect.any(Number), tcp: expect.any(Number) };
    expect(short).toEqual({ peers: both, wideClients: both });
    const served = Object.entries(short).map(([kind, { rdma, tcp }]) => [kind, rdma + tcp]);
    expect(Object.fromEntries(served)).toEqual({ peers: 20, wideClients: 100 });
  },
  BOOT_TIMEOUT,
);
