// Runs in: rxe, siw (--all)
// libibverbs and librdmacm keep the name under which they first saw a device.
const { execFileSync } = require('node:child_process');
const { existsSync } = require('node:fs');
const { listDevices, openDevice, probe } = require('rdma-verbs');
const { counterRates, readCounters } = require('rdma-verbs/fabric');
const { connections, failure, landed, useDevice } = require('../helpers/device');
const { ADDRESS, DEVICE, driver } = require('../helpers/drivers');
const { start, startScript } = require('../helpers/processes');

const lab = useDevice();
const OTHER = 'other';
const run = (command) => execFileSync(command.split(' ')[0], command.split(' ').slice(1));

async function whileRenamed(action) {
  run(`rdma dev set ${DEVICE} name ${OTHER}`);
  try {
    await action();
  } finally {
    run(`rdma dev set ${OTHER} name ${DEVICE}`);
  }
}

/** It needs a process of its own, since a device that rdma_cm has used cannot be deleted until its process ends. */
async function useBoth(require, { DEVICE, OTHER, ADDRESS, type }) {
  const { execSync } = require('node:child_process');
  const { connect, listen, openDevice } = require('rdma-verbs');
  async function deviceThatServes(host) {
    const listener = await listen({ host });
    const accepting = (async () => {
      for await (const request of listener) return request.accept();
    })();
    const ends = await Promise.all([connect({ host, port: listener.address().port }), accepting]);
    await Promise.all([ends[1].queuePair.receive(), ends[0].queuePair.send([])]);
    const { name } = ends[1].device;
    for (const closable of [...ends, listener]) closable.close();
    return name;
  }

  await deviceThatServes(ADDRESS);
  execSync(`rdma dev set ${DEVICE} name ${OTHER}`);
  execSync('ip link add heir up type dummy && ip address add 203.0.113.1/24 dev heir');
  execSync(`rdma link add ${DEVICE} type ${type} netdev heir`);
  const names = [await deviceThatServes(ADDRESS), await deviceThatServes('203.0.113.1')];
  const completionQueue = openDevice(DEVICE).createCompletionQueue();
  try {
    openDevice(OTHER).createProtectionDomain().createQueuePair({ completionQueue });
  } catch ({ message }) {
    console.log(JSON.stringify({ names, refusal: message }));
  }
}

test('a device has the name by which it was opened', () => {
  expect(lab.device.name).toBe(DEVICE);
});

// Only a guest can afford to rename its device.
if (driver.software) {
  test('a renamed device opens by its new name, and its open handles go on working', async () => {
    const { device, domain } = lab;
    const earlier = await connections({ protectionDomain: domain }, { protectionDomain: domain });
    const before = await readCounters({ device });
    await whileRenamed(async () => {
      expect(listDevices().map(({ name }) => name)).toEqual([OTHER]);
      expect([device.name, earlier[0].device.name]).toEqual([OTHER, OTHER]);
      expect((await failure(() => openDevice(DEVICE))).message).toMatch(`called ${DEVICE}. There is: ${OTHER}.`);
      expect((await probe(device)).send.status).toBe('supported');

      const reopened = openDevice(OTHER.toUpperCase());
      const later = await connections({ protectionDomain: domain, completionQueue: reopened.createCompletionQueue() });
      expect(later[1].device.name).toBe(OTHER);
      await landed(earlier[0].queuePair);
      await Promise.all([later[1].queuePair.receive(), later[0].queuePair.send([])]);
      if (!driver.iwarp) expect(domain.createQueuePair({ pkey: 0xffff }).query().pkeyIndex).toBe(0);
      for (const closable of [...later, reopened]) closable.close();

      const after = await readCounters({ device });
      expect(after.device).toBe(OTHER);
      expect(counterRates(before, after).reset).toEqual([]);
    });
    expect(device.name).toBe(DEVICE);
  });

  test('a device that takes the old name is not mistaken for the renamed one', async () => {
    try {
      const type = driver.iwarp ? 'siw' : 'rxe';
      const result = await startScript(useBoth, { DEVICE, OTHER, ADDRESS, type }).done;
      expect(result).toMatchObject({ status: 0, stderr: '' });
      expect(JSON.parse(result.stdout)).toEqual({
        names: [OTHER, DEVICE],
        refusal: expect.stringContaining(`a completion queue of ${OTHER}`),
      });
    } finally {
      // The process may have failed at any step, and the later files need the device as it was.
      if (existsSync('/sys/class/net/heir')) {
        await start('rdma', ['link', 'delete', DEVICE]).done;
        run('ip link delete heir');
      }
      if (existsSync(`/sys/class/infiniband/${OTHER}`)) run(`rdma dev set ${OTHER} name ${DEVICE}`);
    }
  });
}
