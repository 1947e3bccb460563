// Runs the programs that are compared, each in a process of its own.
const { execFile } = require('node:child_process');
const { join } = require('node:path');
const { promisify } = require('node:util');
const { PATHS, standInEnvironment } = require('./build');

/** On a counted guest's one CPU, a compiler thread would still be at work during the rounds. */
const NODE = [process.execPath, '--no-concurrent-recompilation'];
const COMMANDS = {
  c: [PATHS.baseline],
  node: [...NODE, join(__dirname, 'workloads.js')],
  pyverbs: ['/usr/bin/python3', join(__dirname, 'pyverbs_writes.py')],
};
const DEFAULTS = {
  work: 'write',
  style: 'batch',
  size: 64,
  signalInterval: 1,
  queuePairs: 1,
  regions: 1,
  rounds: 5,
  yields: 0,
};

function median(values) {
  return [...values].sort((first, second) => first - second)[values.length >> 1];
}

/** Runs a command, and gives its standard output. */
async function output([program, ...words], env = process.env) {
  return (await promisify(execFile)(program, words.map(String), { env })).stdout;
}

/** The median nanoseconds per operation, as `cost`. The settings are those of workloads.js, and `standIn`. */
async function measure(program, { standIn, ...settings }) {
  const words = Object.entries({ ...DEFAULTS, ...settings }).map(([name, value]) => `${name}=${value}`);
  const result = JSON.parse(await output([...COMMANDS[program], ...words], standIn ? standInEnvironment() : undefined));
  if (!standIn && !result.arrived) throw new Error(`The bytes did not arrive: ${program} ${words.join(' ')}`);
  return { cost: median(result.rounds), heapBytes: result.heapBytes };
}

/** A row of Node against C. `requests` is how many an operation counts as. */
async function againstC(name, { requests = 1, ...settings }) {
  const [c, node] = [await measure('c', settings), await measure('node', settings)];
  return { name, value: node.cost / requests, baseline: c.cost / requests, heapBytes: node.heapBytes / requests };
}

module.exports = { againstC, measure, median, NODE, output };
