const { BOOT_TIMEOUT, PAIR_DRIVERS, runVm } = require('../vm/runner');

// The peer vanishes `grace` after its last word, which is before the first probe.
const PLAN = { length: 256 * 1024, grace: 2500, keepAliveDelay: 4000, keepAliveTimeout: 2000 };
/** For the timers of an emulated guest on a busy host. */
const SLACK = 2000;

describe.each(PAIR_DRIVERS)('two guests on %s, with 5%% loss and reordering', (device) => {
  let seen;
  beforeAll(async () => {
    const link = ['--loss', '5', '--delay', '0.002', '--reorder', '10'];
    const guests = ['--guests', '2', '--device', device, '--cpus', '1', '--allow-guest-loss', '--timeout', '400'];
    const command = [process.execPath, require.resolve('./peer'), JSON.stringify(PLAN)];
    const { status, stdout, stderr } = await runVm([...guests, ...link, '--', ...command]);
    expect({ status, stderr }).toEqual({ status: 0, stderr: expect.stringContaining('Guest 0 vanished') });
    seen = Object.assign({}, ...stdout.match(/^\{.*/gm).map((line) => JSON.parse(line)));
  }, BOOT_TIMEOUT);

  test('a transfer in both directions arrives intact', () => {
    const { sent, received } = seen.transfer0;
    expect(seen.transfer1).toEqual({ sent: received, received: sent, bytesRead: PLAN.length });
    for (const link of [seen.link0, seen.link1]) expect(link).toMatch(/loss 5% reorder 10%.*\n.*dropped [1-9]/);
  });

  test('an idle socket fails within the keep-alive time of its peer being killed', () => {
    expect(seen.failure1.code).toBe('ETIMEDOUT');
    expect(seen.failure1.milliseconds).toBeLessThan(PLAN.keepAliveDelay + PLAN.keepAliveTimeout + SLACK);
  });
});
