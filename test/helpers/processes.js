const { execFileSync, spawn } = require('node:child_process');
const { once } = require('node:events');
const { readdirSync } = require('node:fs');
const { join } = require('node:path');

const ROOT = join(__dirname, '../..');
const CLI = join(ROOT, 'dist/cli/main.js');

/** Starts a program. `done` gives its status and output; `printed(pattern)` waits for a match in either stream. */
function start(program, programArguments, options = {}) {
  const child = spawn(program, programArguments, { cwd: ROOT, timeout: 100_000, killSignal: 'SIGKILL', ...options });
  const output = { stdout: '', stderr: '' };
  for (const name of ['stdout', 'stderr']) child[name].setEncoding('utf8').on('data', (text) => (output[name] += text));
  const done = once(child, 'close').then(([status, signal]) => ({ status, signal, ...output }));
  const printed = (pattern) =>
    new Promise((resolve, reject) => {
      const look = () => {
        const match = pattern.exec(output.stdout + output.stderr);
        if (match) resolve(match);
      };
      for (const stream of [child.stdout, child.stderr]) stream.on('data', look);
      look();
      done.then((result) => reject(new Error(`${program} ended without ${pattern}: ${JSON.stringify(result)}`)));
    });
  return { child, done, printed };
}

const startNode = (nodeArguments, options) => start(process.execPath, nodeArguments, options);
const startCli = (...words) => startNode([CLI, ...words]);

/** Runs an async function in a process of its own. It gets `require` and `values`, and sees nothing else around it. */
function startScript(script, values = {}, { flags = [], ...options } = {}) {
  return startNode([...flags, '--eval', `(${script})(require, ${JSON.stringify(values)})`], options);
}

/** Under the names that `rdma resource` has for them. */
function heldByStandIn() {
  const counts = require('../stand-in/control').standIn.counts();
  const { contexts: ctx, domains: pd, completionQueues: cq, queuePairs: qp, sharedQueues: srq, regions: mr } = counts;
  return { ctx, pd, cq, qp, srq, mr, cm_id: counts.identifiers };
}

/** What the kernel and the process hold, for comparing before and after. */
function holdings(device) {
  const objects = process.env.STAND_IN_PROFILE
    ? heldByStandIn()
    : JSON.parse(execFileSync('rdma', ['-j', 'resource', 'show', device], { encoding: 'utf8' }))[0];
  return { ...objects, descriptors: readdirSync('/proc/self/fd').length };
}

module.exports = { CLI, holdings, ROOT, start, startCli, startNode, startScript };
