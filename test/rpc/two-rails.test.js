// Runs in: two-hosts
const { BOOT_TIMEOUT, PAIR_DRIVERS, runVm } = require('../helpers/guests');

const WHOLE = Boolean(process.env.RDMA_VERBS_WHOLE);
const length = (WHOLE ? 64 : 6) * 2 ** 20;

test.each(
  PAIR_DRIVERS.flatMap((driver) => [
    [driver, undefined],
    [driver, 'tcp'],
  ]),
)(
  "on %s with loss and setup %s, a transfer and calls outlive either rail's address, and the rail comes back with it",
  async (driver, setup) => {
    const guests = ['--guests', '2', '--device', 'rxe,siw', '--cpus', '1', '--memory', '1024', '--timeout', '1100'];
    const command = [process.execPath, require.resolve('./two-rails'), JSON.stringify({ driver, length, setup })];
    const { status, stdout, stderr } = await runVm([...guests, '--loss', '0.1', '--', ...command]);
    expect([status, stderr]).toEqual([0, '']);
    const devices = expect.arrayContaining([`${driver}0`, `${driver}1`]);
    expect(JSON.parse(stdout)).toEqual(Array(2).fill({ interrupted: true, intact: true, inOrder: true, devices }));
  },
  2 * BOOT_TIMEOUT,
);
