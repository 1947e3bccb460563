// What each test guest must be able to do. Tests are chosen from this table and never from a probe, so a feature
// that goes missing fails its tests. Only on a user's own hardware is the probe asked.
const { execFileSync } = require('node:child_process');
const { PROFILES } = require('../stand-in/profiles');

const EVERYWHERE = ['send', 'write', 'read', 'sharedReceiveQueue'];
const RXE = [
  ...EVERYWHERE,
  ...['readScatter', 'sendWithImmediate', 'writeWithImmediate', 'fetchAdd', 'compareSwap'],
  ...['sendWithInvalidate', 'localInvalidate', 'memoryWindowType1', 'memoryWindowType2'],
  ...['unreliableConnection', 'unreliableDatagram', 'multicast'],
];

const rxe = { software: true, iwarp: false, maxInlineBytes: 512, unknown: [] };
const DRIVERS = {
  'rxe-6.1': { ...rxe, supported: RXE },
  rxe: { ...rxe, supported: [...RXE, 'atomicWrite'] },
  'rxe-newest': { ...rxe, supported: [...RXE, 'atomicWrite'], misadvertised: ['onDemandPaging'] },
  'rxe-new-library': { ...rxe, supported: [...RXE, 'atomicWrite', 'flush'], unknown: ['flushPersistent'] },
  siw: { software: true, iwarp: true, maxInlineBytes: 80, unknown: [], supported: EVERYWHERE },
};

const { RDMA_VERBS_DEVICE: DEVICE, RDMA_VERBS_ADDRESS: ADDRESS, RDMA_VERBS_PROFILE, STAND_IN_PROFILE } = process.env;
if (!DEVICE || !ADDRESS) throw new Error('Device tests need RDMA_VERBS_DEVICE and RDMA_VERBS_ADDRESS. Use `npm test`.');

function probeHardware() {
  const command = [require.resolve('../../dist/cli/main.js'), 'probe', '--verify', '--json', '--device', DEVICE];
  const { features, transport, maxInlineBytes } = JSON.parse(execFileSync(process.execPath, command));
  const having = (status) => Object.keys(features).filter((name) => features[name].status === status);
  return { iwarp: transport === 'iwarp', maxInlineBytes, supported: having('supported'), unknown: having('unknown') };
}

function findDriver() {
  const profile = STAND_IN_PROFILE?.split(',').at(-1);
  if (profile) return { name: `stand-in-${profile}`, standIn: true, software: false, ...PROFILES[profile] };
  const name = [RDMA_VERBS_PROFILE, DEVICE.slice(0, 3)].find((each) => Object.hasOwn(DRIVERS, each));
  return name ? { name, ...DRIVERS[name] } : { name: 'hardware', software: false, ...probeHardware() };
}

/** `software` is for a kernel's driver in a guest, where a test may change the machine. */
const driver = findDriver();
const has = (...features) => features.every((feature) => driver.supported.includes(feature));

/** For a slow test that no driver decides: `npm test` runs it on the stand-in, and `--all` on the others too. */
const runsLogic = !driver.software || Boolean(process.env.RDMA_VERBS_WHOLE);
const testLogic = runsLogic ? globalThis.test : () => {};
/** For a group that has only such tests. Jest refuses hooks in an empty one. */
const describeLogic = runsLogic ? globalThis.describe : () => {};

module.exports = { ADDRESS, describeLogic, DEVICE, driver, has, testLogic };
