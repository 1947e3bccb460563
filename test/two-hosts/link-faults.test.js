const { BOOT_TIMEOUT, runVm } = require('../vm/runner');

test.each(['rxe', 'siw'])(
  'on %s, promises settle when the link or the address goes, and the process connects again',
  async (device) => {
    const guests = ['--guests', '2', '--cpus', '1', '--device', device, '--memory', '1024', '--timeout', '200'];
    const result = await runVm([...guests, '--', process.execPath, require.resolve('../scenarios/link-faults')]);
    expect(result).toMatchObject({ status: 0 });
    const { linkDown, addressChange, finalAddress } = Object.assign(
      {},
      ...result.stdout.match(/^\{.*/gm).map((line) => JSON.parse(line)),
    );
    const useful = ['retryExceeded', 'localOperationError', 'flushed', 'ECONNRESET', 'ERR_RDMA_CLOSED', 'ABORT_ERR'];
    for (const outcomes of [linkDown, addressChange])
      expect(outcomes.filter((outcome) => useful.includes(outcome))).toHaveLength(3);
    expect(finalAddress).toMatch(/\.77$/);
  },
  BOOT_TIMEOUT,
);
