// Runs in: stand-in
// Habits of particular cards, as their providers' sources show them.
const { onStandIn } = require('../stand-in/scenario');

const MLX5 = { STAND_IN_PROFILE: 'mlx5-infiniband' };

async function fillDmabuf({ device, domain, pair, target, outcomes }) {
  const region = domain.registerDmabuf({ fd: 0, length: 64 });
  const { batch } = pair({ completionQueue: device.createCompletionQueue({ mode: 'manual' }) })[0];
  const requests = [
    () => batch.receive(0, region),
    () => batch.receive(0, target, 0, 8, { extraSegments: region }),
    () => batch.read(0, region, 0, 8, target.remote()),
    () => batch.fetchAdd(0, region, 0, target.remote(), 0, 1n),
    () => batch.write(0, region, 0, 8, target.remote()),
  ];
  return outcomes(requests.map(async (stage) => stage()));
}

test('on mlx5, a dma-buf takes reads and atomics, but no receive while polling might copy a message there', async () => {
  const refused = { code: 'ERR_RDMA_UNSUPPORTED', message: expect.stringContaining('MLX5_SCATTER_TO_CQE=0') };
  const outcomesWith = (MLX5_SCATTER_TO_CQE) => onStandIn(fillDmabuf, {}, { ...MLX5, MLX5_SCATTER_TO_CQE });
  expect(await outcomesWith('1')).toMatchObject([refused, refused, 'ok', 'ok', 'ok']);
  expect(await outcomesWith('0')).toEqual(Array(5).fill('ok'));
});

test('on mlx5, a shared receive that a closing queue pair reports late still settles', async () => {
  async function closeInMidReceive({ standIn, device, domain, pair, target, outcomes }) {
    const sharedReceiveQueue = domain.createSharedReceiveQueue();
    const [queuePair] = pair({ sharedReceiveQueue, completionQueue: device.createCompletionQueue() });
    const settled = outcomes([sharedReceiveQueue.receive(target)]);
    await new Promise(setImmediate);
    standIn.interruptReceive(queuePair);
    queuePair.close();
    return Promise.race([settled, require('node:timers/promises').setTimeout(2000, 'pending')]);
  }
  expect(await onStandIn(closeInMidReceive, {}, MLX5)).toMatchObject([{ status: 'flushed' }]);
});

test('lanes of 200 Gb/s are read from the field that newer libraries add', async () => {
  const rate = async ({ device }) => device.ports[0].rateGigabitsPerSecond;
  expect(await onStandIn(rate)).toBe(400);
  expect(await onStandIn(rate, {}, { STAND_IN_WIDE_SPEED: '256' })).toBe(800);
});

test('memory that a driver will not deregister is never freed', async () => {
  const outcomes = await onStandIn(async ({ standIn, domain, pair, source, outcomes }) => {
    const remote = (() => {
      const region = domain.allocate(2 ** 20, { remoteWrite: true });
      const granted = region.remote();
      standIn.failCall('ibv_dereg_mr', 'EBUSY');
      region.close();
      return granted;
    })();
    await require('./test/helpers/gc').collectGarbage();
    return outcomes([pair()[0].write(source, remote)]);
  });
  expect(outcomes).toEqual(['ok']);
});

test('cards pin their queues, so creating one can name the locked-memory limit', async () => {
  const outcomes = await onStandIn(async ({ standIn, device, domain, outcomes }) => {
    const completionQueue = device.createCompletionQueue();
    require('node:child_process').execFileSync('prlimit', [`--pid=${process.pid}`, '--memlock=65536']);
    if (process.getuid() === 0) process.setuid(65534);
    for (const call of ['ibv_create_cq', 'ibv_create_qp']) standIn.failCall(call, 'ENOMEM', { times: Infinity });
    const steps = [() => device.createCompletionQueue(), () => domain.createQueuePair({ completionQueue })];
    return outcomes(steps.map(async (create) => create()));
  });
  const refusal = (call) => ({
    code: 'ERR_RDMA_MEMLOCK',
    message: expect.stringMatching(`^${call} needs about \\d+ bytes.*limit is 65536 bytes.*ulimit -l`),
  });
  expect(outcomes).toMatchObject([refusal('ibv_create_cq'), refusal('ibv_create_qp')]);
});
