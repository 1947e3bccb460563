// Runs in: fabric
const { LIDS, useSimulator } = require('./simulator');

const subnet = useSimulator();
const set = (target, counter, value) => subnet.command(`PerformanceSet ${target} ${counter}=${value}`);

// A different value in each field, so that a wrong offset cannot pass.
const NARROW = {
  SymbolErrorCounter: 0x1234,
  LinkErrorRecoveryCounter: 201,
  LinkDownedCounter: 255,
  PortRcvErrors: 40_000,
  PortRcvRemotePhysicalErrors: 505,
  PortRcvSwitchRelayErrors: 606,
  PortXmitDiscards: 707,
  PortXmitConstraintErrors: 88,
  PortRcvConstraintErrors: 99,
  LocalLinkIntegrityErrors: 10,
  ExcessiveBufferOverrunErrors: 3,
  VL15Dropped: 1212,
  PortXmitData: 0xffffffff,
  PortRcvData: 3_000_000_001,
  PortXmitPkts: 15_000_001,
  PortRcvPkts: 16_000_001,
  PortXmitWait: 4_000_000_001,
};
const WIDE = {
  PortXmitData: 2n ** 53n + 1n,
  PortRcvData: 2n ** 63n + 12345n,
  PortXmitPkts: 2n ** 40n + 3n,
  PortRcvPkts: 2n ** 41n + 5n,
  PortUnicastXmitPkts: 2n ** 42n + 7n,
  PortUnicastRcvPkts: 2n ** 43n + 9n,
  PortMulticastXmitPkts: 2n ** 44n + 11n,
  // ibsim answers 0 for PortMulticastRcvPkts whatever it is set to, to perfquery as well.
};

// No query from alpha crosses the switch's port to gamma, so even its traffic counters stand still.
const QUIET_PORT = { lid: LIDS.switch, remotePort: 4 };

beforeAll(async () => {
  for (const [name, value] of Object.entries(NARROW)) await set('"switch"[4]', `PortCounters.${name}`, value);
  for (const [name, value] of Object.entries(WIDE)) await set('"switch"[4]', `PortCountersExtended.${name}`, value);
});

async function perfquery(attribute, ...flags) {
  const fields = await subnet.fields('alpha', 'perfquery', ...flags);
  // perfquery prints QP1Dropped even where the agent says that it does not count it.
  const counters = Object.entries(fields).filter(([name]) => !/Select|QP1Dropped/.test(name));
  return Object.fromEntries(counters.map(([name, value]) => [`${attribute}.${name}`, BigInt(value)]));
}

test('every raw counter equals what perfquery shows, above 2^53 too', async () => {
  const { raw } = await subnet.call('alpha', 'readRemoteCounters', QUIET_PORT);
  expect(raw).toEqual({
    ...(await perfquery('PortCounters', LIDS.switch, 4)),
    ...(await perfquery('PortCountersExtended', '-x', LIDS.switch, 4)),
  });
  for (const [name, value] of Object.entries(NARROW)) expect(raw[`PortCounters.${name}`]).toBe(BigInt(value));
  for (const [name, value] of Object.entries(WIDE)) expect(raw[`PortCountersExtended.${name}`]).toBe(value);
});

test('common counters are in true units and prefer the 64-bit fields', async () => {
  const sample = await subnet.call('alpha', 'readRemoteCounters', QUIET_PORT);
  expect(sample).toMatchObject({ device: 'ibsim0', port: 1, ...QUIET_PORT });
  expect(sample.counters).toEqual({
    bytesSent: WIDE.PortXmitData * 4n,
    bytesReceived: WIDE.PortRcvData * 4n,
    packetsSent: WIDE.PortXmitPkts,
    packetsReceived: WIDE.PortRcvPkts,
    receiveErrors: 40_000n,
    sendDiscards: 707n,
    sendWaitTicks: 4_000_000_001n,
    symbolErrors: 0x1234n,
    linkRecoveries: 201n,
    linkDowns: 255n,
  });
  expect(sample.saturated).toEqual(['linkDowns', 'PortCounters.LinkDownedCounter', 'PortCounters.PortXmitData']);
});

test("an adapter's port is read by its LID alone", async () => {
  await set('"beta"[1]', 'PortCounters.SymbolErrorCounter', 77);
  const { counters } = await subnet.call('alpha', 'readRemoteCounters', { lid: LIDS.beta });
  expect(counters.symbolErrors).toBe(77n);
});

test('a port that the node lacks is refused', async () => {
  const { error } = await subnet.call('alpha', 'readRemoteCounters', { lid: LIDS.beta, remotePort: 2 });
  expect(error).toMatchObject({ code: 'ERR_RDMA_MANAGEMENT', message: expect.stringContaining('port 2') });
});

test('a LID that nobody has times out', async () => {
  const { error } = await subnet.call('alpha', 'readRemoteCounters', { lid: 99, timeout: 1000 });
  expect(error).toMatchObject({ code: 'ETIMEDOUT', message: expect.stringContaining('LID 99') });
});

test('rdma-verbs counters --lid keeps every digit in JSON', async () => {
  const { stdout } = await subnet.cli('alpha', 'counters', '--lid', LIDS.switch, '--remote-port', 4, '--json');
  expect(JSON.parse(stdout).ports[0].counters.bytesSent).toBe('36028797018963972');
});

test('rdma-verbs counters --watch sees the traffic of its own queries', async () => {
  const { stdout } = await subnet.cli('alpha', 'counters', '--lid', LIDS.beta, '--watch', 0.05, '--count', 1, '--json');
  const { perSecond, intervalMilliseconds } = JSON.parse(stdout).ports[0].rates;
  expect(perSecond.packetsReceived * (intervalMilliseconds / 1000)).toBeGreaterThan(2.99);
  // The simulator counts 288 bytes for each datagram.
  expect(perSecond.bytesReceived / perSecond.packetsReceived).toBeCloseTo(288);
});
