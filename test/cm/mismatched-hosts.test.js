// Runs in: two-hosts
const { BOOT_TIMEOUT, HANG_LIMIT, runVm } = require('../helpers/guests');

let seen;
beforeAll(async () => {
  const guests = ['--guests', '2', '--cpus', '1', '--device', 'rxe,siw', '--memory', '1024', ...HANG_LIMIT];
  const env = { ...process.env, PATH: `${process.env.PATH}:/usr/sbin` };
  const result = await runVm([...guests, '--', process.execPath, require.resolve('./mismatched-hosts')], {
    env,
  });
  if (result.status !== 0) throw new Error(`The guests ended with ${result.status}:\n${result.stdout}${result.stderr}`);
  seen = Object.assign({}, ...result.stdout.match(/^\{.*/gm).map((line) => JSON.parse(line)));
}, BOOT_TIMEOUT);

const explained = (code, part) => ({ code, message: expect.stringMatching(part) });

describe('when a host with an MTU of 9000 dials one with 1500', () => {
  test('it works on iWARP', () => {
    expect([seen.mtuSiw0, seen.mtuSiw1]).toEqual([true, true]);
  });

  test("on RoCE, each side's error names the MTUs that it knows", () => {
    for (const { message } of [seen.mtuRxe0, seen.mtuSocket0]) expect(message).toMatch(/MTU.* 4096.* only 1024/);
    for (const { message } of [seen.mtuRxe1, seen.mtuSocket1]) expect(message).toMatch(/MTU.* 4096/);
  });
});

test('two ports with over 16 addresses pick the same pair, on the common subnet', () => {
  expect([seen.manyAddresses0, seen.manyAddresses1]).toEqual([
    ['::ffff:192.0.2.2', 'hello'],
    ['::ffff:192.0.2.1', 'hello'],
  ]);
});

test('a neighbour that is not there is named', () => {
  for (const error of [seen.connectToAbsent1, seen.handleToAbsent1]) {
    expect(error).toMatchObject(explained('ETIMEDOUT', /^192\.0\.2\.9 did not answer when 192\.0\.2\.2 on net-rxe/));
  }
});

test("a name's silent address leaves time for the next", () => {
  expect(seen.silentFirst1).toMatchObject(explained('ECONNREFUSED', '192.0.2.1:7109'));
});

test('with both drivers, a second wildcard listener finds its port in use', () => {
  expect(seen.secondWildcard0.code).toBe('EADDRINUSE');
});

test('a device without an address is passed over, and named when there is no other', () => {
  expect(seen.firstHasNone0).toEqual({ opened: true, local: true });
  expect(seen.noneHasAny0).toMatchObject({ available: false, ...explained('ERR_RDMA_PORT_DOWN', 'has no IP address') });
  expect(seen.fromNowhere0).toMatchObject(explained('ENETUNREACH', 'Give both interfaces an IP address'));
});
