// Runs in: fabric
const { LIDS, useSimulator } = require('./simulator');

const subnet = useSimulator();
const queryPath = (query, host = 'alpha') => subnet.call(host, 'queryPath', query);
const toBeta = ['--slid', LIDS.alpha, '--dlid', LIDS.beta];

describe('a path equals what saquery shows', () => {
  test.each([
    ['by LID', { lid: LIDS.beta }, toBeta, 0],
    ['to a LID above 255', { lid: LIDS.gamma }, ['--slid', LIDS.alpha, '--dlid', LIDS.gamma], 0],
    ['to the port itself', { lid: LIDS.alpha }, ['--slid', LIDS.alpha, '--dlid', LIDS.alpha], 0],
    ['by GID', { gid: ' FE80::10:31 ' }, ['--sgid', 'fe80::10:21', '--dgid', 'fe80::10:31'], 0],
    ['with a full P_Key', { lid: LIDS.beta, pkey: 0x8010 }, [...toBeta, '--pkey', '0x8010'], 3],
    ['with a limited P_Key', { lid: LIDS.beta, pkey: '0x0010' }, [...toBeta, '--pkey', '0x0010'], 3],
    ['with a P_Key that has no rule', { lid: LIDS.beta, pkey: 0x8020 }, [...toBeta, '--pkey', '0x8020'], 0],
    ['with a QoS class', { lid: LIDS.beta, qosClass: 7 }, [...toBeta, '--qos_class', 7], 5],
    ['with a service ID', { lid: LIDS.beta, serviceId: 0x1061234 }, [...toBeta, '--service_id', '0x1061234'], 6],
    [
      'with a service ID above 2^53',
      { lid: LIDS.beta, serviceId: '0xFEDCBA9876543211' },
      [...toBeta, '--service_id', '0xfedcba9876543211'],
      6,
    ],
  ])('%s', async (_, query, flags, policyServiceLevel) => {
    const theirs = await subnet.fields('alpha', 'saquery', 'PR', '--reversible', 1, '--numb_path', 1, ...flags);
    const path = await queryPath(query);
    expect(path).toEqual({
      destinationGid: theirs.dgid,
      sourceGid: theirs.sgid,
      destinationLid: Number(theirs.dlid),
      sourceLid: Number(theirs.slid),
      flowLabel: (theirs.hop_flow_raw >> 8) & 0xfffff,
      hopLimit: theirs.hop_flow_raw & 0xff,
      trafficClass: Number(theirs.tclass),
      reversible: theirs.num_path_revers >= 0x80,
      pkey: Number(theirs.pkey),
      serviceLevel: Number(theirs.sl),
      mtuBytes: 128 << (theirs.mtu & 0x3f),
      rateGigabitsPerSecond: { 2: 2.5, 3: 10 }[theirs.rate & 0x3f],
      packetLifetimeMilliseconds: 0.004096 * 2 ** (theirs.pkt_life & 0x3f),
      preference: Number(theirs.preference),
    });
    expect(path.serviceLevel).toBe(policyServiceLevel);
  });
});

test('a limited member has a path to a full one, by either form of the key', async () => {
  for (const pkey of [0x0010, 0x8010]) {
    expect(await queryPath({ lid: LIDS.alpha, pkey }, 'beta')).toMatchObject({ serviceLevel: 3 });
  }
});

test.each([
  ['two limited members', 'beta', { lid: LIDS.gamma, pkey: 0x8010 }, 'both ports are only limited members'],
  ['two limited members, by the limited key', 'beta', { lid: LIDS.gamma, pkey: 0x10 }, 'only limited members'],
  ['a destination outside the partition', 'alpha', { lid: LIDS.gamma, pkey: 0x8020 }, 'destination is not in'],
  ['a source outside the partition', 'gamma', { lid: LIDS.alpha, pkey: 0x8020 }, 'ibsim0 port 1 is not in'],
  ['an unknown LID', 'alpha', { lid: 99 }, 'no active port has that address'],
  ['an unknown GID', 'alpha', { gid: 'fe80::99' }, 'GID fe80::99'],
])('there is no path for %s', async (_, host, query, cause) => {
  const { error } = await queryPath(query, host);
  expect(error).toEqual({ name: 'RdmaError', code: 'ERR_RDMA_NO_PATH', message: expect.stringContaining(cause) });
});

test('the local port can be named', async () => {
  expect(await queryPath({ lid: LIDS.beta, device: { name: 'ibsim0' }, port: 1 })).toHaveProperty(
    'sourceLid',
    LIDS.alpha,
  );
  for (const wrong of [{ device: 'absent0' }, { port: 2 }]) {
    expect(await queryPath({ lid: LIDS.beta, ...wrong })).toHaveProperty('error.code', 'ERR_RDMA_NO_DEVICE');
  }
});

test("a port's P_Key table holds what OpenSM assigned", async () => {
  const table = await subnet.run('beta', async (fabric) => {
    // The simulator writes its own sysfs tree into the working directory when it is first used.
    await fabric.queryPath({ lid: 1 });
    return fabric.readPkeyTable({ sysfs: `sys-${process.pid}/sys` });
  });
  expect(table.filter(Boolean).sort((first, second) => first - second)).toEqual([0x0010, 0x8020, 0xffff]);
});

describe('rdma-verbs path', () => {
  test('prints JSON', async () => {
    const { status, stdout } = await subnet.cli(
      'alpha',
      'path',
      '--dlid',
      '0x4',
      '--service-id',
      '0X1061234',
      '--json',
    );
    expect(status).toBe(0);
    expect(JSON.parse(stdout)).toMatchObject({
      schemaVersion: 1,
      serviceLevel: 6,
      mtuBytes: 1024,
      pkey: expect.any(Number),
    });
  });

  test('prints a table', async () => {
    const { stdout } = await subnet.cli('alpha', 'path', '--dgid', 'fe80::10:31', '--pkey', '0x8010');
    expect(stdout).toMatch(/^P_Key +0x8010\nservice level +3\nMTU +2048 bytes\nrate +10 Gb\/s$/m);
  });

  test('fails when there is no path', async () => {
    const result = await subnet.cli('beta', 'path', '--dlid', LIDS.gamma, '--pkey', '0x10', '--qos-class', 7);
    expect(result).toEqual({ status: 1, stdout: '', stderr: expect.stringContaining('[ERR_RDMA_NO_PATH]') });
  });
});
