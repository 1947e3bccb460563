const { execFile, execFileSync, spawn, spawnSync } = require('node:child_process');
const { join } = require('node:path');
const { setTimeout: delay } = require('node:timers/promises');
const { promisify } = require('node:util');
const { counterRates, queryPath, readCounters, readPkeyTable, readRemoteCounters } = require('../../dist/fabric');

const { RDMA_VERBS_DEVICE: device, RDMA_VERBS_ADDRESS: address } = process.env;
if (!device) throw new Error('Run this file inside `rdma-verbs vm`.');

const PINGS = 20;
const rdma = (...parameters) => JSON.parse(execFileSync('rdma', ['--json', ...parameters], { encoding: 'utf8' }));
const cli = (...parameters) =>
  spawnSync(process.execPath, [join(__dirname, '../../dist/cli/main.js'), ...parameters], { encoding: 'utf8' });

async function makeTraffic() {
  const flags = ['-a', address, '-p', '18606', '-C', String(PINGS)];
  const server = spawn('rping', ['-s', ...flags], { stdio: 'ignore' });
  try {
    const listening = () =>
      rdma('resource', 'show', 'cm_id').some(({ pid, state }) => pid === server.pid && state === 'LISTEN');
    for (let round = 0; round < 200 && !listening(); round++) await delay(50);
    await promisify(execFile)('rping', ['-c', ...flags], { timeout: 60_000 });
  } finally {
    server.kill();
  }
}

if (device.startsWith('rxe')) {
  test('packet counts rise with traffic, and there are no byte counts', async () => {
    const before = await readCounters({ device });
    await makeTraffic();
    const after = await readCounters({ device });
    // Each ping is a read, a write and four sends.
    for (const name of ['packetsSent', 'packetsReceived']) {
      expect(after.counters[name] - before.counters[name]).toBeGreaterThanOrEqual(BigInt(PINGS * 6));
      expect(counterRates(before, after).perSecond[name]).toBeGreaterThan(0);
    }
    expect(Object.keys(after.counters)).not.toContain('bytesSent');
  });

  test('every counter agrees with `rdma statistic`', async () => {
    const theirs = () => {
      const entries = Object.entries(rdma('statistic', 'show', 'link', `${device}/1`)[0]);
      const counts = entries.filter(([name]) => name !== 'ifname' && name !== 'port' && name !== 'ifindex');
      return Object.fromEntries(counts.map(([name, value]) => [`hw_counters/${name}`, BigInt(value)]));
    };
    await makeTraffic();
    // The last packets of a disconnect may still be moving, so our reading is held between two of theirs.
    const low = theirs();
    await delay(50);
    const { raw, counters } = await readCounters();
    const high = theirs();
    expect(Object.keys(raw).sort()).toEqual(Object.keys(low).sort());
    expect(Object.keys(raw).filter((name) => raw[name] < low[name] || raw[name] > high[name])).toEqual([]);
    expect(counters.packetsSent).toBe(raw['hw_counters/sent_pkts']);
    expect(counters.packetsReceived).toBe(raw['hw_counters/rcvd_pkts']);
  });

  test('the P_Key table holds the default key', async () => {
    expect(await readPkeyTable({ device })).toEqual([0xffff]);
  });
} else {
  test('there are no counters, even after traffic', async () => {
    await makeTraffic();
    const { counters, raw } = await readCounters({ device });
    expect([counters, raw]).toEqual([{}, {}]);
    expect(cli('counters', '--device', device).stdout).toBe(`${device} port 1\n  This port has no counters.\n`);
  });

  test('there is no P_Key table', () =>
    expect(readPkeyTable({ device })).rejects.toHaveProperty('feature', 'partitions'));
}

test('subnet queries say that there is no subnet administrator, and what to use instead', async () => {
  const unsupported = { code: 'ERR_RDMA_UNSUPPORTED', message: expect.stringMatching(/route.*typeOfService/) };
  await expect(queryPath({ device, gid: address })).rejects.toMatchObject(unsupported);
  await expect(readRemoteCounters({ lid: 1 })).rejects.toMatchObject(unsupported);
  expect(cli('path', '--dlid', '1')).toMatchObject({
    status: 1,
    stderr: expect.stringContaining('no subnet administrator'),
  });
});
