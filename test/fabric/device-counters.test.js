// Runs in: rxe, siw (--all)
const { execFileSync } = require('node:child_process');
const { setTimeout: delay } = require('node:timers/promises');
const { counterRates, queryPath, readCounters, readPkeyTable, readRemoteCounters } = require('rdma-verbs/fabric');
const { eventually } = require('../helpers/device');
const { ADDRESS, DEVICE: device, driver } = require('../helpers/drivers');
const { start, startCli } = require('../helpers/processes');

const PINGS = 20;
const rdma = (...parameters) => JSON.parse(execFileSync('rdma', ['--json', ...parameters], { encoding: 'utf8' }));

async function makeTraffic() {
  const flags = ['-a', ADDRESS, '-p', '18606', '-C', String(PINGS)];
  const { child: server } = start('rping', ['-s', ...flags]);
  try {
    const listener = expect.objectContaining({ pid: server.pid, state: 'LISTEN' });
    await eventually(() => expect(rdma('resource', 'show', 'cm_id')).toContainEqual(listener));
    expect((await start('rping', ['-c', ...flags]).done).status).toBe(0);
  } finally {
    server.kill();
  }
}

if (driver.name === 'siw') {
  test('there are no counters, even after traffic', async () => {
    await makeTraffic();
    const { counters, raw } = await readCounters({ device });
    expect([counters, raw]).toEqual([{}, {}]);
    const { stdout } = await startCli('counters', '--device', device).done;
    expect(stdout).toBe(`${device} port 1\n  This port has no counters.\n`);
  });

  test('there is no P_Key table', () =>
    expect(readPkeyTable({ device })).rejects.toHaveProperty('feature', 'partitions'));
} else {
  test("the driver's own counters agree with `rdma statistic`", async () => {
    const theirs = () => {
      const entries = Object.entries(rdma('statistic', 'show', 'link', `${device}/1`)[0]);
      const counts = entries.filter(([name]) => name !== 'ifname' && name !== 'port' && name !== 'ifindex');
      return Object.fromEntries(counts.map(([name, value]) => [`hw_counters/${name}`, BigInt(value)]));
    };
    await makeTraffic();
    // The last packets of a disconnect may still be moving, so our reading is held between two of theirs.
    const low = theirs();
    await delay(50);
    const { raw } = await readCounters({ device, port: 1 });
    const high = theirs();
    const names = Object.keys(raw).filter((name) => name.startsWith('hw_counters/'));
    expect(names.sort()).toEqual(Object.keys(low).sort());
    expect(names.filter((name) => raw[name] < low[name] || raw[name] > high[name])).toEqual([]);
  });
}

// A card need not count loopback traffic, and its partitions and its subnet are its owner's.
if (driver.software && !driver.iwarp) {
  test('packet counts rise with traffic, and so do byte counts where the driver has them', async () => {
    const before = await readCounters();
    await makeTraffic();
    const after = await readCounters();
    // Each ping is a read, a write and four sends.
    for (const name of ['packetsSent', 'packetsReceived']) {
      expect(after.counters[name] - before.counters[name]).toBeGreaterThanOrEqual(BigInt(PINGS * 6));
      expect(counterRates(before, after).perSecond[name]).toBeGreaterThan(0);
    }
    // Newer kernels add InfiniBand's own counters, which count data in words of 4 bytes.
    const { raw, counters } = after;
    expect(counters.packetsSent).toBe(raw['counters/port_xmit_packets'] ?? raw['hw_counters/sent_pkts']);
    expect(counters.packetsReceived).toBe(raw['counters/port_rcv_packets'] ?? raw['hw_counters/rcvd_pkts']);
    if (!('hw_counters/sent_bytes' in raw)) return expect(Object.keys(counters)).not.toContain('bytesSent');
    const rises = [
      counters.bytesSent - before.counters.bytesSent,
      raw['hw_counters/sent_bytes'] - before.raw['hw_counters/sent_bytes'],
    ];
    expect(Number(rises[0]) / Number(rises[1])).toBeCloseTo(1, 1);
  });

  test('the P_Key table holds the default key', async () => {
    expect(await readPkeyTable({ device })).toEqual([0xffff]);
  });
}

if (driver.software) {
  test('subnet queries say that there is no subnet administrator, and what to use instead', async () => {
    const unsupported = { code: 'ERR_RDMA_UNSUPPORTED', message: expect.stringMatching(/route.*typeOfService/) };
    await expect(queryPath({ device, gid: ADDRESS })).rejects.toMatchObject(unsupported);
    await expect(readRemoteCounters({ lid: 1 })).rejects.toMatchObject(unsupported);
    expect(await startCli('path', '--dlid', '1').done).toMatchObject({
      status: 1,
      stderr: expect.stringContaining('no subnet administrator'),
    });
  });
}
