// Runs in: two-hosts
const { BOOT_TIMEOUT, cueFolder, HANG_LIMIT, PAIR_DRIVERS, startVm } = require('../helpers/guests');

const PLAN = { length: 256 * 1024, keepAliveDelay: 2000, keepAliveTimeout: 2000 };

describe.each(PAIR_DRIVERS)('two guests on %s, with 5%% loss and reordering', (device) => {
  const cues = cueFolder();
  let seen;
  beforeAll(async () => {
    const link = ['--loss', '5', '--delay', '0.002', '--reorder', '10'];
    const guests = ['--guests', '2', '--device', device, '--cpus', '1', '--allow-guest-loss', ...HANG_LIMIT];
    const plan = { ...PLAN, vanishCue: cues.path('vanish'), goneCue: cues.path('gone') };
    const command = [process.execPath, require.resolve('./peer'), JSON.stringify(plan)];
    const { result, said } = startVm([...guests, ...link, ...cues.options, '--', ...command]);
    await said('stdout', '"link0"');
    await said('stdout', '"link1"');
    cues.give('vanish');
    await said('stderr', 'Guest 0 vanished');
    cues.give('gone');
    const { status, stdout, stderr } = await result;
    expect({ status, stderr }).toEqual({ status: 0, stderr: expect.stringContaining('Guest 0 vanished') });
    seen = Object.assign({}, ...stdout.match(/^\{.*/gm).map((line) => JSON.parse(line)));
  }, BOOT_TIMEOUT);

  test('a transfer in both directions arrives intact', () => {
    const { sent, received } = seen.transfer0;
    expect(seen.transfer1).toEqual({ sent: received, received: sent, bytesRead: PLAN.length });
    for (const link of [seen.link0, seen.link1]) expect(link).toMatch(/loss 5% reorder 10%.*\n.*dropped [1-9]/);
  });

  test('an idle socket fails within the keep-alive time of its peer being killed', () => {
    expect(seen.failure1).toEqual({ code: 'ETIMEDOUT', inTime: true });
  });
});
