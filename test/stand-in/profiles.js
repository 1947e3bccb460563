// What each profile of the stand-in must be able to do, as rows for test/support/drivers.js. How the profile behaves is
// in provider/profiles.c.
const RELIABLE = ['send', 'write', 'read'];
const IMMEDIATES = ['sendWithImmediate', 'writeWithImmediate'];
const WINDOWS = ['sendWithInvalidate', 'localInvalidate', 'memoryWindowType1', 'memoryWindowType2'];
const USUAL = [
  ...[...RELIABLE, ...IMMEDIATES, ...WINDOWS, 'sharedReceiveQueue', 'readScatter', 'fetchAdd', 'compareSwap'],
  ...['unreliableConnection', 'unreliableDatagram', 'multicast'],
];

const card = { address: '198.51.100.1', iwarp: false, maxInlineBytes: 256, supported: USUAL, unknown: [] };
const plain = { ...card, device: 'standin0', address: '127.0.0.1' };

const PROFILES = {
  roce: plain,
  iwarp: { ...plain, iwarp: true, supported: [...RELIABLE, 'sharedReceiveQueue'] },
  'mlx5-infiniband': { ...card, device: 'mlx5_0', unknown: ['dmabuf'] },
  efa: { ...card, device: 'efa_0' },
};

/** The variables of a process whose devices have these profiles, with commas between them. Tests use the last. */
function variablesFor(profiles) {
  const { standInEnvironment } = require('../../scripts/bench/build');
  const names = profiles.split(',');
  const unknown = names.find((name) => !Object.hasOwn(PROFILES, name));
  if (unknown !== undefined) {
    throw new Error(`The stand-in has no profile '${unknown}'. Choose from: ${Object.keys(PROFILES).join(', ')}.`);
  }
  const { device, address } = PROFILES[names.at(-1)];
  return {
    LD_PRELOAD: standInEnvironment().LD_PRELOAD,
    STAND_IN_PROFILE: profiles,
    RDMA_VERBS_DEVICE: device.replace(/0$/, names.length - 1),
    RDMA_VERBS_ADDRESS: address.replace(/1$/, names.length),
    RDMA_VERBS_ADDRESS6: `2001:db8::${names.length}`,
  };
}

module.exports = { PROFILES, variablesFor };
