// `npm run soak [-- NAME [COUNT [SEED]]]`: the long runs of test/scenarios/soak.js, on rxe and on siw.
const { spawn } = require('node:child_process');
const { once } = require('node:events');
const { OFFLINE, ROOT, runScript, setup } = require('./setup');

const COUNTS = { connections: 10_000, operations: 1_000_000, misuse: 1000 };
const LIMIT_SECONDS = 3600;

async function passesOn(device, words) {
  const guest = ['dist/cli/main.js', 'vm', '--device', device, '--cpus', '1', '--timeout', `${LIMIT_SECONDS}`];
  const command = [process.execPath, 'test/scenarios/soak.js', ...words];
  const [status] = await once(
    spawn(process.execPath, [...guest, '--', ...command], { cwd: ROOT, env: OFFLINE, stdio: ['ignore', 1, 2] }),
    'close',
  );
  return status === 0;
}

runScript(async ([name, count, ...seed]) => {
  if (name !== undefined && !Object.hasOwn(COUNTS, name))
    throw new Error(`Choose from: ${Object.keys(COUNTS).join(', ')}.`);
  if (count !== undefined && !/^[1-9]\d*$/.test(count)) throw new Error(`Expected a count, but received '${count}'.`);
  setup('test');
  const results = [];
  for (const each of name ? [name] : Object.keys(COUNTS)) {
    const words = [each, count ?? `${COUNTS[each]}`, ...seed];
    results.push(...(await Promise.all(['rxe', 'siw'].map((device) => passesOn(device, words)))));
  }
  return results.every(Boolean) ? 0 : 1;
});
