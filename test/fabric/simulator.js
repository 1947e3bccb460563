// A simulated InfiniBand subnet, run by the real OpenSM. Use one for each test file: it has only 10 client slots.
const { execFile, spawn } = require('node:child_process');
const { randomUUID } = require('node:crypto');
const { once } = require('node:events');
const fs = require('node:fs');
const { tmpdir } = require('node:os');
const { join } = require('node:path');
const { setTimeout: delay } = require('node:timers/promises');
const { CLI, ROOT } = require('../helpers/processes');

const LIDS = { switch: 1, manager: 2, alpha: 3, beta: 4, gamma: 0x105 };
const GUIDS = { switch: 0x200000, manager: 0x100011, alpha: 0x100021, beta: 0x100031, gamma: 0x100041 };
const INSTALL = 'These tests need `apt-get install ibsim-utils opensm infiniband-diags`.';

function preloadLibrary() {
  const parents = ['/usr/lib64', '/usr/lib', ...fs.readdirSync('/usr/lib').map((name) => join('/usr/lib', name))];
  const library = parents.map((parent) => join(parent, 'umad2sim/libumad2sim.so')).find(fs.existsSync);
  if (!library) throw new Error(`libumad2sim.so is missing. ${INSTALL}`);
  return library;
}

async function until(what, condition) {
  for (let round = 0; round < 3000; round++) {
    if (condition()) return;
    await delay(10);
  }
  throw new Error(`Gave up waiting for ${what}.`);
}

async function end(child, signal) {
  if (!child?.pid || child.exitCode !== null || child.signalCode !== null) return;
  child.kill(signal);
  await once(child, 'exit');
}

class Simulator {
  output = '';

  async start() {
    this.preload = preloadLibrary();
    this.directory = fs.mkdtempSync(join(tmpdir(), 'rdma-verbs-subnet-'));
    this.environment = {
      ...process.env,
      PATH: `${process.env.PATH}:/usr/sbin`,
      IBSIM_SOCKNAME: randomUUID(),
      IBSIM_SERVER_NAME: undefined,
      LD_PRELOAD: undefined,
      OSM_CACHE_DIR: this.directory,
      OSM_TMP_DIR: this.directory,
    };
    const fixture = (name) => join(__dirname, 'subnet', name);

    this.simulator = spawn('ibsim', ['-s', fixture('topology.net')], { cwd: this.directory, env: this.environment });
    this.simulator.stdout.on('data', (chunk) => (this.output += chunk));
    this.simulator.stderr.resume();
    await once(this.simulator, 'spawn');
    await until('ibsim to start', () => this.output.includes('sim>'));

    const hex = (value, digits) => `0x${value.toString(16).padStart(digits, '0')}`;
    const pins = Object.entries(LIDS).map(([node, lid]) => `${hex(GUIDS[node], 16)} ${hex(lid, 4)} ${hex(lid, 4)}\n\n`);
    fs.writeFileSync(join(this.directory, 'guid2lid'), pins.join(''));
    const log = join(this.directory, 'opensm.log');
    const policy = ['-Q', '-Y', fixture('qos-policy.conf'), '-P', fixture('partitions.conf')];
    this.manager = spawn('opensm', ['-F', '/dev/null', ...policy, '-f', log, '-d2', '-s', '0'], {
      ...this.clientOptions('manager', 'opensm'),
      stdio: 'ignore',
    });
    await once(this.manager, 'spawn');
    await until('OpenSM', () => fs.existsSync(log) && fs.readFileSync(log, 'utf8').includes('SUBNET UP'));
  }

  async stop() {
    await end(this.manager, 'SIGKILL');
    await end(this.simulator, 'SIGKILL');
    if (this.directory) fs.rmSync(this.directory, { recursive: true, force: true });
  }

  stopManager() {
    return end(this.manager, 'SIGTERM');
  }

  clientOptions(host, program) {
    // A sanitizer's runtime is meant for the addon, and OpenSM does not start under it.
    const preload = [program === process.execPath && process.env.LD_PRELOAD, this.preload].filter(Boolean).join(':');
    return { cwd: this.directory, env: { ...this.environment, SIM_HOST: host, LD_PRELOAD: preload } };
  }

  /** Types a line at ibsim's console and waits for the next prompt. */
  async command(line) {
    this.output = '';
    this.simulator.stdin.write(`${line}\n`);
    await until(line, () => this.output.includes('sim>'));
  }

  /** Runs a program on a simulated host. A crash or a hang shows as a signal's name in `status`. */
  execute(host, program, parameters) {
    const options = {
      ...this.clientOptions(host, program),
      timeout: 90_000,
      killSignal: 'SIGKILL',
      maxBuffer: 2 ** 26,
    };
    return new Promise((resolve) => {
      execFile(program, parameters.map(String), options, (error, stdout, stderr) =>
        resolve({ status: error ? (error.signal ?? error.code) : 0, stdout, stderr }),
      );
    });
  }

  cli(host, ...parameters) {
    return this.execute(host, process.execPath, [CLI, ...parameters]);
  }

  /** Reads the `name....value` lines of an infiniband-diags tool. */
  async fields(host, program, ...parameters) {
    const { status, stdout, stderr } = await this.execute(host, program, parameters);
    if (status !== 0) throw new Error(`${program} ended with ${status}: ${stderr}`);
    return Object.fromEntries([...stdout.matchAll(/^\s*(\w+):?\.{2,}(\S+)$/gm)].map((match) => match.slice(1)));
  }

  /**
   * Calls `task(fabric, input)` in a process of its own on a simulated host, and returns its result. The task travels
   * as source text, so it sees none of the test's variables. The process must end by itself, cleanly and silently.
   */
  async run(host, task, input = null) {
    const script = `
      globalThis.FABRIC = ${JSON.stringify(join(ROOT, 'dist/fabric'))};
      const tag = (_, value) => (typeof value === 'bigint' ? { bigint: String(value) } : value);
      (${task})(require(FABRIC), ${JSON.stringify(input)}).then((result) => console.log(JSON.stringify([result], tag)));`;
    const file = join(this.directory, `${randomUUID()}.js`);
    fs.writeFileSync(file, script);
    const { status, stdout, stderr } = await this.execute(host, process.execPath, [file]);
    const complaints = stderr.replace(/^ibwarn: .* attached as client .*\n/gm, '');
    if (status !== 0 || complaints !== '') throw new Error(`The task ended with ${status}: ${stderr}`);
    return JSON.parse(stdout || '[]', (_, value) => (value?.bigint ? BigInt(value.bigint) : value))[0];
  }

  /** Calls one function of the library on a simulated host; a rejection comes back as `{ error }`. */
  call(host, name, options) {
    const task = (fabric, [name, options]) =>
      fabric[name](options).catch(({ name, code, message }) => ({ error: { name, code, message } }));
    return this.run(host, task, [name, options]);
  }
}

/** A subnet that lives as long as the calling test file. */
function useSimulator() {
  const simulator = new Simulator();
  beforeAll(() => simulator.start());
  afterAll(() => simulator.stop());
  return simulator;
}

module.exports = { LIDS, useSimulator };
