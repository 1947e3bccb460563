// Starts `rdma-verbs vm` as a user would, and watches it from outside.
const { spawn } = require('node:child_process');
const { once } = require('node:events');
const fs = require('node:fs');
const { tmpdir } = require('node:os');
const { join } = require('node:path');
const { setTimeout: delay } = require('node:timers/promises');
const { ROOT } = require('./processes');

/** Long enough for a first run, which downloads the kernel and builds siw. */
const BOOT_TIMEOUT = 600_000;

/** Only ends a command that hangs, early enough for the test to show its output. No test should come near it. */
const HANG_LIMIT = ['--timeout', '450'];

const running = new Set();
afterAll(() => running.forEach((child) => child.kill('SIGKILL')));

function startVm(parameters, { root = ROOT, node = process.execPath, input = '', ...options } = {}) {
  const child = spawn(node, [join(root, 'dist/cli/main.js'), 'vm', ...parameters], options);
  running.add(child);
  child.stdin.on('error', () => {}).end(input);
  const chunks = { stdout: [], stderr: [] };
  for (const name of ['stdout', 'stderr']) child[name].on('data', (chunk) => chunks[name].push(chunk));
  const bytes = (name) => Buffer.concat(chunks[name]);
  const result = once(child, 'close').then(([status, signal]) => {
    running.delete(child);
    return { status: status ?? signal, stdout: String(bytes('stdout')), stderr: String(bytes('stderr')), bytes };
  });
  const said = async (name, text) => {
    while (!bytes(name).includes(text)) {
      if (!running.has(child)) throw new Error(`The runner ended before it said '${text}': ${bytes('stderr')}`);
      await delay(10);
    }
  };
  return { child, result, said };
}

const runVm = (parameters, options) => startVm(parameters, options).result;

/** A killed process can linger as a zombie until something reaps it. */
function isRunning(pid) {
  try {
    return !/^State:\s+Z/m.test(fs.readFileSync(`/proc/${pid}/status`, 'utf8'));
  } catch {
    return false;
  }
}

/** Waits until the runner has started QEMU, and returns that process's ID. */
async function qemuOf({ pid }) {
  const isQemu = (id) => {
    try {
      return new RegExp(`^\\d+ \\(qemu.*\\) . ${pid} `).test(fs.readFileSync(`/proc/${id}/stat`, 'utf8'));
    } catch {
      return false;
    }
  };
  while (isRunning(pid)) {
    const qemu = fs.readdirSync('/proc').find(isQemu);
    if (qemu) return qemu;
    await delay(50);
  }
  throw new Error('The runner ended before it started QEMU.');
}

/** A folder that lasts as long as the calling test file. */
function temporaryFolder(prefix = 'rdma-verbs-test-') {
  const folder = fs.realpathSync(fs.mkdtempSync(join(tmpdir(), prefix)));
  afterAll(() => fs.rmSync(folder, { recursive: true, force: true }));
  return folder;
}

/**
 * Lets a test tell its guests when to go on, where a pause would be too short on a busy host. A guest that was started
 * with `options` waits until the file `path(name)` exists, as the shell command `wait(name)` does.
 */
function cueFolder() {
  const folder = temporaryFolder();
  const path = (name) => join(folder, name);
  return {
    options: ['--writable', folder],
    path,
    wait: (name) => `until [ -e '${path(name)}' ]; do sleep 0.1; done`,
    give: (name) => fs.writeFileSync(path(name), ''),
  };
}

/** A script that runs each named shell snippet and prints its status and output; `readChecks` parses that. */
function checksScript(checks) {
  const lines = Object.entries(checks).map(
    ([name, snippet]) => `text=$( (${snippet}) 2>&1); printf '%s\\0' '${name}' $? "$text"`,
  );
  return lines.join('\n');
}

function readChecks(text) {
  const records = [...text.matchAll(/([^\0]*)\0(\d+)\0([^\0]*)\0/g)];
  return Object.fromEntries(records.map(([, name, status, output]) => [name, { status: Number(status), output }]));
}

/** For a test that costs a boot and is seldom affected by a change. */
const testWithAll = process.env.RDMA_VERBS_WHOLE ? globalThis.test : () => {};
/** The drivers for a test that boots a pair of guests for each. */
const PAIR_DRIVERS = process.env.RDMA_VERBS_WHOLE ? ['rxe', 'siw'] : ['rxe'];

module.exports = {
  PAIR_DRIVERS,
  testWithAll,
  BOOT_TIMEOUT,
  checksScript,
  cueFolder,
  HANG_LIMIT,
  isRunning,
  qemuOf,
  readChecks,
  ROOT,
  runVm,
  startVm,
  temporaryFolder,
};
