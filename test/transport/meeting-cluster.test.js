// Runs in: unit, rxe (--all), siw (--all)
const { startNode } = require('../helpers/processes');

const hasDevice = process.env.RDMA_VERBS_DEVICE !== undefined;

test.each(hasDevice ? ['rdma', 'auto'] : ['auto'])(
  "four workers share a set-up port with '%s', for sockets and calls, and one that is killed loses only its own",
  async (transport) => {
    const { stdout, stderr } = await startNode(['test/transport/meeting-cluster.js', transport], { timeout: 400_000 })
      .done;
    const forBoth = (counts) => [counts, counts];
    expect(stderr).toBe('');
    expect(JSON.parse(stdout)).toEqual({
      shared: forBoth({ 1: 2, 2: 2, 3: 2, 4: 2 }),
      afterKill: forBoth({ lost: 2, 2: 2, 3: 2, 4: 2 }),
      later: forBoth({ 2: 1, 3: 1, 4: 1 }),
      transports: [hasDevice ? 'rdma' : 'tcp'],
      statuses: [0, 0, 0],
    });
  },
  420_000,
);
