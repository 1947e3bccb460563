// The suites of `npm test`. Those that seldom run come first, to fail early. Of the rest, the widest and then the
// longest come first, so that no core is left idle at the end.
//
//   tests        folders or files under test/
//   without      a file among them that another suite has
//   driver       chooses among them by their first lines: see test-files.js
//   neverWhole   keeps it to what its driver decides, even with --all
//   together     runs its files as one, unless --all or an argument for jest is given
//   except       patterns for the names of tests that cannot hold there
//   shard        the part of them that it runs, as jest divides them
//   guest        options for `rdma-verbs vm`; without it the suite runs on the host
//   runs         'always' (the default), 'with --all', or 'when named'
//   needs        'guests' if its tests start their own, or 'registry' if they also install from npm's
//   cores        how many it keeps busy, if more than one, as a pair of guests does
//   slowBuild    leaves it out of `npm run check`, whose tests it repeats with another build of the addon
//   packages     the group that setup installs for it, 'test' by default
//   node         the major release of Node that runs it on the host, if not this one
//   environment  a function that prepares the suite and returns further variables
const { existsSync, readdirSync, readFileSync } = require('node:fs');
const { join } = require('node:path');
const { PROFILES, testsThatCannotHold } = require('../test/stand-in/profiles');
const prepare = require('./environments');
const { ROOT } = require('./setup');

const deviceTests = (...names) => names.map((name) => `device/${name}.test.js`);
const DEVICE = ['device', 'interop'];
const ABUSE = deviceTests('misuse', 'shared-queues', 'lifetime', 'process-end', 'faults', 'mapped-memory', 'arguments');
const PROBE = deviceTests('probe');
const serviceTestsIn = (folder) =>
  readdirSync(join(ROOT, 'test', folder))
    .filter((name) => name.startsWith('service-'))
    .map((name) => `${folder}/${name}`);
const SERVICES = [
  ...['device', 'simulated'].flatMap(serviceTestsIn),
  ...deviceTests('frameworks', 'rollout', 'shared-port'),
  'simulated/fallback.test.js',
];
const TYPES = 'package/types.test.js';
/** A region that its driver refuses to close stays for good, which would spoil the counts of later tests. */
const RPC_FAULTS = 'simulated/rpc-faults.test.js';
const SIW = ['--device', 'siw'];

// Only Debian 12's package sources have kernel 6.1, and only Debian can fetch another suite's.
const debian = existsSync('/etc/debian_version') ? parseInt(readFileSync('/etc/debian_version', 'utf8')) : NaN;
const onlyIf = (possible, runs) => (possible ? runs : 'when named');

const inGuest = (guest, tests, more) => ({ guest, tests, runs: 'with --all', ...more });
const onStandIn = (profile, tests, { others, ...more } = {}) => ({
  tests,
  driver: 'stand-in',
  packages: 'check',
  environment: () => prepare.standIn(profile, others?.()),
  ...more,
});
const withRelease = { environment: prepare.release };
const sanitized = { environment: prepare.sanitizers };

const cards = Object.keys(PROFILES)
  .filter((name) => name !== 'roce' && PROFILES[name].connects !== false)
  .map((name) => [`as-${name}`, onStandIn(name, ['cards'], { except: testsThatCannotHold(PROFILES[name]) })]);

const simulated = [1, 2, 3].map((part) => [
  `simulated-${part}`,
  onStandIn('roce', ['device', 'simulated'], { shard: `${part}/3`, without: RPC_FAULTS }),
]);

const newerNodes = prepare.NEWER_NODES.map((node) => [
  `newer-nodes-services-${node}`,
  onStandIn('roce', SERVICES, { node, runs: 'with --all' }),
]);

module.exports = {
  portable: { tests: ['portable'], needs: 'registry', cores: 2, runs: 'with --all', packages: 'portable' },
  managers: {
    tests: ['package/managers.test.js'],
    needs: 'registry',
    runs: 'with --all',
    environment: prepare.compiler,
  },
  'sanitized-rxe': inGuest([], ABUSE, sanitized),
  'sanitized-siw': inGuest(SIW, ABUSE, sanitized),
  'sanitized-links': {
    tests: ['two-hosts/link-faults.test.js'],
    needs: 'guests',
    cores: 2,
    runs: 'with --all',
    environment: prepare.guestSanitizers,
  },
  valkey: inGuest([], ['valkey'], {
    runs: onlyIf(debian >= 12, 'with --all'),
    environment: () => require('../test/support/valkey').prepareValkey(),
  }),
  'newer-nodes-rxe': inGuest([], deviceTests('process-end'), { environment: prepare.newerNodes }),
  ...Object.fromEntries(newerNodes),
  'runtimes-rxe': inGuest([], ['runtimes/examples.test.js'], { environment: prepare.otherRuntimes }),
  'runtimes-stand-in': onStandIn('roce', ['runtimes/endings.test.js'], {
    others: prepare.otherRuntimes,
    runs: 'with --all',
  }),
  'rxe-new-library': inGuest([], PROBE, { environment: prepare.newLibrary }),
  'rxe-6.1': inGuest(['--kernel', '6.1'], PROBE, { runs: onlyIf(debian === 12, 'with --all') }),
  'siw-6.1': inGuest([...SIW, '--kernel', '6.1'], deviceTests('probe', 'addresses'), {
    runs: onlyIf(debian === 12, 'with --all'),
  }),
  'two-hosts': { tests: ['two-hosts'], needs: 'guests', cores: 2 },
  vm: { tests: ['vm'], needs: 'guests', cores: 2 },
  rxe: { tests: DEVICE, driver: 'rxe', guest: [], together: true, ...withRelease },
  siw: { tests: DEVICE, driver: 'siw', guest: SIW, together: true, ...withRelease },
  'rxe-newest': inGuest(['--suite', 'trixie-backports'], ['device'], {
    driver: 'rxe',
    neverWhole: true,
    runs: onlyIf(debian >= 12, 'with --all'),
    ...withRelease,
  }),
  package: { tests: ['package/install.test.js'], needs: 'registry', environment: prepare.compiler },
  sanitized: onStandIn('roce', [...ABUSE.filter((file) => !file.includes('shared-queues')), 'cards'], {
    others: prepare.sanitizers,
    slowBuild: true,
  }),
  // The way in which Bun and Deno wait.
  'sanitized-node-api': onStandIn('roce', [...deviceTests('misuse', 'lifetime', 'process-end'), 'cards'], {
    others: () => ({ ...prepare.sanitizers(), RDMA_VERBS_EVENT_LOOP: 'node-api' }),
    slowBuild: true,
    runs: 'with --all',
  }),
  'sanitized-stand-in': {
    tests: ['stand-in'],
    runs: 'with --all',
    environment: prepare.sanitizers,
  },
  ...Object.fromEntries(simulated),
  'rpc-faults': onStandIn('roce', [RPC_FAULTS]),
  'stand-in': { tests: ['stand-in'], packages: 'check' },
  fabric: { tests: ['fabric'], packages: 'check' },
  unit: { tests: ['unit', TYPES], packages: 'check' },
  ...Object.fromEntries(cards),
  hardware: { tests: ['device'], runs: 'when named', packages: 'hardware', environment: prepare.ownDevice },
};
