// `npm start`: runs the tour on this host's RDMA device, or in a guest if there is none.
const { spawn } = require('node:child_process');
const { once } = require('node:events');
const { existsSync } = require('node:fs');
const { ROOT, runScript, setup } = require('./setup');

runScript(async (parameters) => {
  // Ask for QEMU along with everything else, unless the host looks as if it can do without.
  setup(existsSync('/dev/infiniband') ? 'build' : 'start');
  let command = ['examples/tour.js', ...parameters];
  if (!require('rdma-verbs').isAvailable()) {
    setup('start');
    console.error('This host has no usable RDMA device, so the tour runs in a QEMU guest with Soft-RoCE.');
    command = ['dist/cli/main.js', 'vm', '--', process.execPath, ...command];
  }
  const child = spawn(process.execPath, command, { cwd: ROOT, stdio: ['ignore', 'inherit', 'inherit'] });
  process.on('SIGTERM', () => child.kill());
  const [status] = await once(child, 'exit');
  return status ?? 1;
});
