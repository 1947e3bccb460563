// Runs in: two-hosts
const { BOOT_TIMEOUT, HANG_LIMIT, PAIR_DRIVERS, runVm } = require('../helpers/guests');

const variables = Object.entries(JSON.parse(process.env.RDMA_VERBS_GUEST_VARIABLES ?? '{}'));
const node = ['env', ...variables.map((entry) => entry.join('=')), process.execPath];

test.each(PAIR_DRIVERS)(
  'on %s, promises settle when the link, the address or the interface goes, and the process connects again',
  async (device) => {
    const guests = ['--guests', '2', '--cpus', '1', '--device', device, '--memory', '1024', ...HANG_LIMIT];
    const env = { ...process.env, PATH: `${process.env.PATH}:/usr/sbin` };
    const result = await runVm([...guests, '--', ...node, require.resolve('./link-faults')], {
      env,
    });
    expect([result.status, result.stderr]).toEqual([0, '']);
    const { linkLost, addressChange, interfaceDown, laterAddress } = Object.assign(
      {},
      ...result.stdout.match(/^\{.*/gm).map((line) => JSON.parse(line)),
    );
    const useful = ['retryExceeded', 'localOperationError', 'flushed', 'ECONNRESET', 'ERR_RDMA_CLOSED', 'ABORT_ERR'];
    for (const outcomes of [linkLost, addressChange, interfaceDown])
      expect(outcomes.filter((outcome) => useful.includes(outcome))).toHaveLength(3);
    expect(laterAddress).toMatch(/\.77$/);
  },
  BOOT_TIMEOUT,
);
