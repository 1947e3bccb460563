// The suites of `npm test`. Those that seldom run come first, to fail early. Of the rest, the widest and then the
// longest come first, so that no core is left idle at the end.
//
// A suite has the files that name it in their first lines: see test-files.js. Each is a project of jest.config.js.
//
//   files        for a suite that repeats the files of others, a function that lists them
//   neverWhole   keeps it to what its driver decides, even with --all
//   together     runs its files as one, unless --all or an argument for jest is given
//   except       patterns for the names of tests that cannot hold there
//   testLimit    the milliseconds that each test has, if not the usual
//   workers      how many of its files jest runs at once, if more than one
//   guest        options for `rdma-verbs vm`; without it the suite runs on the host
//   runs         'always' (the default), 'with --all', or 'when named'
//   needs        'guests' if its tests start their own, or 'registry' if they also install from npm's
//   cores        how many it keeps busy, if more than one, as a pair of guests does
//   slowBuild    leaves it out of `npm run check`, whose tests it repeats with another build of the addon
//   packages     the group that setup installs for it, 'test' by default
//   node         the major release of Node that runs it on the host, if not this one
//   environment  a function that prepares the suite and returns further variables
const { existsSync, readFileSync } = require('node:fs');
const { PROFILES, testsThatCannotHold } = require('../test/stand-in/profiles');
const prepare = require('./environments');
const { filesIn } = require('./test-files');

const PROBE = 'capabilities/probe';
const PROCESS_END = 'binding/process-end';
const CARDS = 'stand-in/ordinary';
const SHARED_QUEUES = 'verbs/shared-queues';
const ABUSE = ['verbs/misuse', 'verbs/lifetime', 'verbs/mapped-memory', 'verbs/arguments', PROCESS_END];
const ABUSE_IN_GUEST = [...ABUSE, SHARED_QUEUES, 'verbs/faults'];
const SERVICES = [
  ...['net/service-connector', 'net/service-http', 'net/service-model', 'net/service-protections', 'net/frameworks'],
  ...['transport/rollout', 'transport/shared-port', 'transport/fallback'],
];
/** The tables of behaviours, which run once more with `setup: 'tcp'`. */
const TABLES = ['net/behaviour', 'net/endings', 'net/service-http', 'rpc/over-rdma'];
/** These need groups, clients that cannot be given the option, or a choice of the card's address. */
const NOT_BY_MEETING = [
  'node:net',
  'group',
  'listeners that throw',
  'on both families',
  'ended before it connects',
  'an address that has been removed',
];
const meeting = () => ({ RDMA_VERBS_TEST_SETUP: 'tcp' });
/** These run the C peers and the examples, which only the usual guests are set up for. */
const WITH_OTHER_PROGRAMS = ['cm/c-peers', 'docs/examples', 'docs/commands'];
const SIW = ['--device', 'siw'];

// Only Debian 12's package sources have kernel 6.1, and only Debian can fetch another suite's.
const debian = existsSync('/etc/debian_version') ? parseInt(readFileSync('/etc/debian_version', 'utf8')) : NaN;
const onlyIf = (possible, runs) => (possible ? runs : 'when named');

const pathOf = (name) => `test/${name}.test.js`;
const repeating = (...names) => ({ files: () => names.map(pathOf) });
const deviceTests = (whole) => filesIn('rxe', whole).filter((file) => !WITH_OTHER_PROGRAMS.map(pathOf).includes(file));

const inGuest = (guest, more) => ({ guest, runs: 'with --all', ...more });
const onStandIn = (profile, { others, ...more } = {}) => ({
  packages: 'check',
  testLimit: 90_000,
  environment: () => prepare.standIn(profile, others?.()),
  ...more,
});
const withRelease = { environment: prepare.release };
const sanitized = { ...repeating(...ABUSE_IN_GUEST), environment: prepare.sanitizers };

const cards = Object.keys(PROFILES)
  .filter((name) => name !== 'roce' && PROFILES[name].connects !== false)
  .map((name) => [
    `as-${name}`,
    onStandIn(name, { files: () => filesIn('cards'), except: testsThatCannotHold(PROFILES[name]) }),
  ]);

const newerNodes = prepare.NEWER_NODES.map((node) => [
  `newer-nodes-services-${node}`,
  onStandIn('roce', { ...repeating(...SERVICES), node, runs: 'with --all' }),
]);

module.exports = {
  portable: { needs: 'registry', cores: 2, runs: 'with --all', packages: 'portable' },
  managers: { needs: 'registry', runs: 'with --all', environment: prepare.compiler },
  'sanitized-rxe': inGuest([], sanitized),
  'sanitized-siw': inGuest(SIW, sanitized),
  'sanitized-links': {
    ...repeating('cm/link-faults'),
    needs: 'guests',
    cores: 2,
    runs: 'with --all',
    environment: prepare.guestSanitizers,
  },
  valkey: inGuest([], {
    runs: onlyIf(debian >= 12, 'with --all'),
    environment: () => require('../test/valkey/build-server').prepareValkey(),
  }),
  mooncake: inGuest([], {
    runs: onlyIf(process.env.RDMA_VERBS_MOONCAKE, 'with --all'),
    environment: prepare.mooncake,
  }),
  'newer-nodes-rxe': inGuest([], { ...repeating(PROCESS_END), environment: prepare.newerNodes }),
  ...Object.fromEntries(newerNodes),
  'runtimes-rxe': inGuest([], { environment: prepare.otherRuntimes }),
  'runtimes-stand-in': onStandIn('roce', { others: prepare.otherRuntimes, runs: 'with --all' }),
  'setup-rxe': inGuest([], { ...repeating(...TABLES), environment: meeting, except: NOT_BY_MEETING }),
  'setup-siw': inGuest(SIW, { ...repeating(...TABLES), environment: meeting, except: NOT_BY_MEETING }),
  'rxe-new-library': inGuest([], { ...repeating(PROBE), environment: prepare.newLibrary }),
  'rxe-6.1': inGuest(['--kernel', '6.1'], { ...repeating(PROBE), runs: onlyIf(debian === 12, 'with --all') }),
  'siw-6.1': inGuest([...SIW, '--kernel', '6.1'], {
    ...repeating(PROBE, 'cm/addresses'),
    runs: onlyIf(debian === 12, 'with --all'),
  }),
  'two-hosts': { needs: 'guests', cores: 2 },
  vm: { needs: 'guests', cores: 2 },
  rxe: { guest: [], together: true, ...withRelease },
  siw: { guest: SIW, together: true, ...withRelease },
  'rxe-newest': inGuest(['--suite', 'trixie-backports'], {
    files: deviceTests,
    neverWhole: true,
    runs: onlyIf(debian >= 12, 'with --all'),
    ...withRelease,
  }),
  package: { needs: 'registry', environment: prepare.compiler },
  sanitized: onStandIn('roce', { ...repeating(...ABUSE, CARDS), others: prepare.sanitizers, slowBuild: true }),
  // The way in which Bun and Deno wait.
  'sanitized-node-api': onStandIn('roce', {
    ...repeating('verbs/misuse', 'verbs/lifetime', PROCESS_END, CARDS),
    others: () => ({ ...prepare.sanitizers(), RDMA_VERBS_EVENT_LOOP: 'node-api' }),
    slowBuild: true,
    runs: 'with --all',
  }),
  'sanitized-stand-in': { files: () => filesIn('stand-in'), runs: 'with --all', environment: prepare.sanitizers },
  // Its files wait for longer than they compute, so it takes several to keep a core busy.
  simulated: onStandIn('roce', { workers: 3 }),
  'setup-stand-in': onStandIn('mlx5-no-ipoib', {
    ...repeating(...TABLES, 'net/service-connector', 'net/service-protections', 'transport/meeting'),
    others: meeting,
    except: NOT_BY_MEETING,
    workers: 2,
  }),
  'two-cards': onStandIn('mlx5-roce,mlx5-roce'),
  // These two wait much as well, and so leave the files above some of their core.
  fabric: { packages: 'check' },
  'stand-in': { packages: 'check' },
  unit: { packages: 'check' },
  // A region that its driver refuses to close stays for good, which would spoil the counts of later files.
  'rpc-faults': onStandIn('roce'),
  ...Object.fromEntries(cards),
  hardware: {
    files: () => deviceTests(true),
    runs: 'when named',
    packages: 'hardware',
    environment: prepare.ownDevice,
  },
};
