// What each profile of the stand-in must be able to do, as rows for test/helpers/drivers.js. How the profile behaves is
// in provider/profiles.c.
const RELIABLE = ['send', 'write', 'read'];
const IMMEDIATES = ['sendWithImmediate', 'writeWithImmediate'];
const ATOMICS = ['fetchAdd', 'compareSwap'];
const WINDOWS = ['sendWithInvalidate', 'localInvalidate', 'memoryWindowType1', 'memoryWindowType2'];
const USUAL = [
  ...[...RELIABLE, ...IMMEDIATES, ...WINDOWS, 'sharedReceiveQueue', 'readScatter', ...ATOMICS],
  ...['unreliableConnection', 'unreliableDatagram', 'multicast'],
];

const card = { address: '198.51.100.1', iwarp: false, maxInlineBytes: 256, supported: USUAL, unknown: [] };
const plain = { ...card, device: 'standin0', address: '127.0.0.1' };

const mlx5 = { ...card, device: 'mlx5_0', maxInlineBytes: 316, unknown: ['dmabuf'] };
const iwarp = { ...card, iwarp: true, readsNeedRemoteWrite: true };
const IRDMA = [...RELIABLE, 'readScatter', 'writeWithImmediate', 'memoryWindowType1'];
const irdma = {
  ...card,
  device: 'irdma0',
  maxInlineBytes: 101,
  cannotReconnect: true,
  supported: [...IRDMA, 'sendWithImmediate', 'unreliableDatagram', 'multicast'],
};
const efa = { ...card, device: 'efa_0', maxInlineBytes: 32, supported: ['unreliableDatagram'], connects: false };

/** The device tests run on all but those with `connects: false`. */
const PROFILES = {
  roce: plain,
  iwarp: { ...plain, iwarp: true, readsNeedRemoteWrite: true, supported: [...RELIABLE, 'sharedReceiveQueue'] },
  'mlx5-infiniband': mlx5,
  'mlx5-virtual': mlx5,
  'mlx5-no-ipoib': { ...mlx5, address: plain.address, connects: false },
  'mlx5-roce': mlx5,
  'mlx5-no-gids': { ...mlx5, connects: false },
  'mlx5-pod': mlx5,
  'irdma-roce': irdma,
  'irdma-39': irdma,
  'irdma-iwarp': { ...iwarp, device: 'irdma0', maxInlineBytes: 101, supported: IRDMA },
  'irdma-x722': {
    ...iwarp,
    device: 'irdma0',
    maxInlineBytes: 48,
    maxSegments: 3,
    supported: [...RELIABLE, 'memoryWindowType1'],
  },
  erdma: {
    ...iwarp,
    device: 'erdma_0',
    maxSegments: 1,
    maxInlineBytes: 96,
    supported: [...RELIABLE, ...IMMEDIATES, ...ATOMICS],
  },
  efa,
  'efa-no-events': efa,
  bnxt_re: {
    ...card,
    device: 'bnxt_re0',
    maxInlineBytes: 96,
    supported: [...RELIABLE, ...IMMEDIATES, ...ATOMICS, 'readScatter', 'sharedReceiveQueue', 'unreliableDatagram'],
  },
  mana: {
    ...card,
    device: 'mana_0',
    maxInlineBytes: 0,
    hasNoQuery: true,
    supported: [...RELIABLE, ...IMMEDIATES, 'readScatter'],
  },
  cxgb4: {
    ...iwarp,
    device: 'cxgb4_0',
    maxInlineBytes: 280,
    supported: [...RELIABLE, 'writeWithImmediate', 'sharedReceiveQueue'],
  },
};

/** Patterns for the names of ordinary tests that take for granted what this card lacks. */
function testsThatCannotHold({ address, supported, maxInlineBytes, maxSegments = 4, cannotReconnect, hasNoQuery }) {
  const reconnecting = ['modify takes a queue pair through', 'can be reset and connected again'];
  return [
    // The host does not have a card's address. The other only waits for timers.
    address !== plain.address && ['node:net', "transport 'tcp'", 'a listener bounds its unanswered requests'],
    !supported.includes('sharedReceiveQueue') && ['shared receive queue', 'shared queue'],
    maxInlineBytes === 0 && 'inline data works',
    maxSegments < 4 && 'segments of unequal size',
    maxSegments < 2 && 'a batch writes, reads and sends',
    cannotReconnect && reconnecting,
    hasNoQuery && [reconnecting[0], 'options of connect reach', 'addresses, the route and', 'a wrong key rejects'],
  ]
    .flat()
    .filter(Boolean);
}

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

module.exports = { PROFILES, testsThatCannotHold, variablesFor };
