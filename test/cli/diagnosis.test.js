// Runs in: simulated, rxe, siw (--all)
// What trips people in the field must come with its cause and its fix.
const { failure, useDevice } = require('../helpers/device');
const { DEVICE, driver } = require('../helpers/drivers');
const { CLI, start } = require('../helpers/processes');

const lab = useDevice();

test('a receive buffer that is too small is named', async () => {
  const [a, b] = await lab.pair();
  const [receiving, sending] = await Promise.allSettled([b.receive(lab.target(8)), a.send(lab.random(100))]);
  expect(receiving.reason.message).toMatch('Post receives at least as large');
  if (!driver.iwarp) expect(sending.reason.message).toMatch("The peer's receive buffer is probably too small");
});

test('a missing access flag is named', async () => {
  const [a] = await lab.pair();
  const error = await failure(a.read(lab.target(8), lab.random(8, { remoteWrite: true }).remote()));
  expect(error.message).toMatch('{ remoteRead: true }');
});

if (!driver.iwarp) {
  test('exhausted retries name both GIDs, their types and the MTU', async () => {
    const [a, b] = await lab.pair({}, {}, { ackTimeout: 10, retryCount: 1 });
    const { gid, gids, mtuBytes } = b.endpoint;
    b.close();
    const error = await failure(a.write(lab.random(8), lab.target(8).remote()));
    expect(error.status).toBe('retryExceeded');
    const { type } = gids[0];
    expect(error.message).toContain(
      type === 'infiniband' ? 'from LID' : `from GID ${gid}, ${type}, to GID ${gid}, ${type}, MTU ${mtuBytes}`,
    );
  });

  test('a receiver that is not ready is named', async () => {
    const [a] = await lab.pair({}, {}, { receiverNotReadyRetryCount: 1 });
    expect(await failure(a.send(lab.random(8)))).toMatchObject({
      status: 'receiverNotReady',
      message: expect.stringContaining('no receive posted'),
    });
  });
}

async function doctor(preparation = 'true', wrapper = '') {
  const script = `${preparation} && exec ${wrapper} "$@"`;
  const shell = ['sh', '-c', script, 'sh', process.execPath, CLI, 'doctor', '--json', '--device', DEVICE];
  const { status, stdout } = await (
    preparation === 'true' ? start(shell[0], shell.slice(1)) : start('unshare', ['--mount', ...shell])
  ).done;
  return { status, ...JSON.parse(stdout) };
}

test('doctor ends with a loopback transfer when all is well', async () => {
  const { status, healthy, findings } = await doctor();
  expect([status, healthy, findings.at(-1)]).toMatchObject([0, true, { check: 'loopback', status: 'ok' }]);
});

// These change the machine, which only a guest can afford, and do not depend on the driver.
if (driver.software && !driver.iwarp) {
  test('the locked-memory limit comes with the amounts and the settings that raise it', async () => {
    function pinTooMuch(require, name) {
      const { listDevices, openDevice } = require('rdma-verbs');
      // The checkout may be closed to other users, so everything is loaded first.
      listDevices();
      process.setuid(65534);
      const domain = openDevice(name).createProtectionDomain();
      const kept = domain.allocate(2 ** 19);
      try {
        domain.allocate(kept.length * 2);
      } catch (error) {
        console.log(JSON.stringify({ ...error, message: error.message }));
      }
    }
    const script = `(${pinTooMuch})(require, ${JSON.stringify(DEVICE)})`;
    const { stdout } = await start('prlimit', [`--memlock=${2 ** 20}`, process.execPath, '--eval', script]).done;
    const error = JSON.parse(stdout);
    expect(error).toMatchObject({ code: 'ERR_RDMA_MEMLOCK', limit: 2 ** 20, syscall: 'ibv_reg_mr' });
    expect(error.message).toMatch(
      /about 1048576 bytes.*limit is 1048576 bytes and 524288 are pinned.*ulimit -l.*LimitMEMLOCK.*--ulimit memlock/,
    );
  });

  const copyNodes = 'cp -a /dev/infiniband /tmp/nodes$$ && mount --bind /tmp/nodes$$ /dev/infiniband';
  test.each([
    ['noProvider', 'mount -t tmpfs none /etc/libibverbs.d', '', 'ibverbs-providers'],
    ['noDeviceNode', 'mount -t tmpfs none /dev/infiniband', '', '--device /dev/infiniband'],
    ['noPermission', `${copyNodes} && chmod 0 /dev/infiniband/*`, 'setpriv --bounding-set=-dac_override', 'chmod a+rw'],
  ])('doctor recognises %s', async (reason, preparation, wrapper, advice) => {
    const { status, findings } = await doctor(preparation, wrapper);
    expect([status, findings]).toMatchObject([
      1,
      [{ code: 'ERR_RDMA_NO_DEVICE', reason, message: expect.stringContaining(advice) }],
    ]);
  });
}
