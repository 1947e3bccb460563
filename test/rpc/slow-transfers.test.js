// Runs in: two-hosts (--all)
const { BOOT_TIMEOUT, cueFolder, HANG_LIMIT, runVm } = require('../helpers/guests');
const { causeOf } = require('./peers');

const cue = cueFolder();
const GUESTS = ['--guests', '2', '--device', 'rxe,siw', '--cpus', '1', '--memory', '1024', '--memlock', '8M'];

test.each(['rxe', 'siw'])(
  'on %s, statistics tell locked memory, a slow rail and a busy peer apart',
  async (driver) => {
    const command = [process.execPath, require.resolve('./slow-transfers'), driver, cue.path('')];
    const { status, stdout, stderr } = await runVm([...GUESTS, ...cue.options, ...HANG_LIMIT, '--', ...command]);
    expect([status, stderr]).toEqual([0, '']);
    const { shortOfMemory, busyPeer, slowRail } = JSON.parse(stdout);
    expect([shortOfMemory, busyPeer, slowRail].map(causeOf)).toEqual(['memory', 'peer', 'moving']);
    expect(shortOfMemory.stagedBytes).toBe(shortOfMemory.bytes);
    expect(busyPeer.retries).toBeGreaterThan(0);
    const [fast, slow] = slowRail.rails.map(({ bytes, milliseconds }) => bytes / milliseconds);
    expect(fast).toBeGreaterThan(5 * slow);
  },
  BOOT_TIMEOUT,
);
