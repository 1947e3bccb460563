// `npm run soak [-- [--sanitized] [--device NAME]... [NAME [COUNT [SEED]]]]`: the long runs of test/verbs/soak.js.
const { spawn } = require('node:child_process');
const { once } = require('node:events');
const { parseArgs } = require('node:util');
const prepare = require('./environments');
const { OFFLINE, ROOT, runScript, setup } = require('./setup');

const COUNTS = { connections: 10_000, operations: 1_000_000, misuse: 1000 };
const DEVICES = ['rxe', 'siw', 'stand-in'];
const LIMIT_SECONDS = 3600;

async function passesOn(device, words, variables) {
  const script = ['test/verbs/soak.js', ...words];
  const guest = ['dist/cli/main.js', 'vm', '--device', device, '--cpus', '1', '--timeout', `${LIMIT_SECONDS}`, '--'];
  // The variables are for the soak, not for QEMU.
  const env = ['env', ...Object.entries(variables).map((entry) => entry.join('='))];
  const [command, more] =
    device === 'stand-in'
      ? [script, { env: { ...OFFLINE, ...prepare.standIn('roce', variables) }, timeout: LIMIT_SECONDS * 1000 }]
      : [[...guest, ...env, process.execPath, ...script], { env: OFFLINE }];
  const [status] = await once(
    spawn(process.execPath, command, { cwd: ROOT, stdio: ['ignore', 1, 2], ...more }),
    'close',
  );
  return status === 0;
}

runScript(async (args) => {
  const options = {
    sanitized: { type: 'boolean' },
    device: { type: 'string', multiple: true, default: ['rxe', 'siw'] },
  };
  const { values, positionals } = parseArgs({ args, options, allowPositionals: true });
  // The sanitizers hold on to freed memory, which the other two would take for a leak.
  const names = values.sanitized ? ['misuse'] : Object.keys(COUNTS);
  const [name, count, ...seed] = positionals;
  const devices = values.device.map((device) => device.trim().toLowerCase());
  if (name !== undefined && !names.includes(name)) throw new Error(`Choose from: ${names.join(', ')}.`);
  if (count !== undefined && !/^[1-9]\d*$/.test(count)) throw new Error(`Expected a count, but received '${count}'.`);
  if (!devices.every((device) => DEVICES.includes(device))) throw new Error(`The devices are: ${DEVICES.join(', ')}.`);
  setup('test');
  require('./bench/build').buildBench();
  const variables = values.sanitized ? prepare.sanitizers() : {};
  const results = [];
  for (const each of name ? [name] : names) {
    const words = [each, count ?? `${COUNTS[each]}`, ...seed];
    results.push(...(await Promise.all(devices.map((device) => passesOn(device, words, variables)))));
  }
  return results.every(Boolean) ? 0 : 1;
});
