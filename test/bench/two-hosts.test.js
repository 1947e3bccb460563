// Runs in: two-hosts
const { chmodSync, readFileSync } = require('node:fs');
const { join } = require('node:path');
const { BOOT_TIMEOUT, cueFolder, HANG_LIMIT, PAIR_DRIVERS, ROOT, runVm } = require('../helpers/guests');

const LAYERS = ['socket', 'call', 'transfer'];
const cue = cueFolder();

test.each(PAIR_DRIVERS)(
  'between two guests on %s, one command compares sockets, calls and transfers with TCP',
  async (driver) => {
    const [log, json, drawing] = ['log', 'json', 'svg'].map((kind) => cue.path(`${driver}.${kind}`));
    const bench = `'${process.execPath}' '${join(ROOT, 'dist/cli/main.js')}' bench`;
    const flags = `--layer ${LAYERS} --against tcp -s 64,64K -t 4 -D 0.2 --warm-up 0.1 --timeout 120 --json`;
    const script = `
      if [ $RDMA_VERBS_GUEST = 0 ]; then exec ${bench} --server 2> '${log}'; fi
      until grep -qs Listening '${log}'; do sleep 0.2; done
      ${bench} \${RDMA_VERBS_ADDRESS%.*}.1 ${flags} --plot '${drawing}' > '${json}'`;
    const guests = ['--guests', '2', '--cpus', '1', '--device', driver, '--memlock', '8M', '--user', 'nobody'];
    chmodSync(cue.path(''), 0o777);
    const { status, stderr } = await runVm([...guests, ...cue.options, ...HANG_LIMIT, '--', 'sh', '-c', script]);
    if (status !== 0) throw new Error(`The guests ended with ${status}:\n${stderr}`);

    const report = JSON.parse(readFileSync(json, 'utf8'));
    expect(report).toMatchObject({ schemaVersion: 1, device: `${driver}0`, peer: expect.stringMatching(/\.1:18515$/) });
    expect(report.layers.map(({ layer, sizeBytes }) => `${layer} ${sizeBytes}`)).toEqual(
      LAYERS.flatMap((layer) => [`${layer} 64`, `${layer} 65536`]),
    );
    const texts = [...readFileSync(drawing, 'utf8').matchAll(/>([^<]*)<\/text>/g)].map(([, words]) => words);
    expect(texts).toEqual(expect.arrayContaining(['RDMA', 'TCP', expect.stringContaining('software device')]));
    for (const { layer, sizeBytes, tcp, ratio, ...rdma } of report.layers) {
      for (const { operations, latencyMicroseconds } of [rdma, tcp]) {
        expect(operations).toBeGreaterThanOrEqual(4);
        expect(latencyMicroseconds.p50).toBeLessThanOrEqual(latencyMicroseconds.p99);
      }
      expect(Math.min(rdma.cpuPercent, tcp.cpuPercent, tcp.peerCpuPercent)).toBeGreaterThan(0);
      const row = texts.indexOf(`${layer}, ${sizeBytes.toLocaleString('en')} B`);
      expect(texts[row + 1]).toContain(`(${ratio.rate.toFixed(2)}×)`);
    }
  },
  BOOT_TIMEOUT,
);
