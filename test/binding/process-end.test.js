// Runs in: simulated, rxe (--all), siw (--all)
const { delimiter } = require('node:path');
const { eventually } = require('../helpers/device');
const { DEVICE } = require('../helpers/drivers');
const { holdings, start, startNode } = require('../helpers/processes');

const NODES = process.env.RDMA_VERBS_NODES?.split(delimiter) ?? [process.execPath];

describe.each(NODES)('with %s', (node) => {
  test('no way of taking a buffer from work in flight does harm, and only plain ones before Node 24 come off', async () => {
    const result = await start(node, ['test/binding/detach.js']).done;
    expect(result).toMatchObject({ status: 0, stderr: '' });
    const { major, exposed } = JSON.parse(result.stdout);
    expect(major >= 24 ? [] : ['transfer', 'shrink', 'stream']).toEqual(expect.arrayContaining(exposed));
  });

  test('workers share the device, and one can be terminated or exit in mid-traffic', async () => {
    expect(await start(node, ['test/binding/traffic.js', 'workers']).done).toMatchObject({ status: 7, stderr: '' });
  });
});

test.each([
  ['process.exit in mid-traffic ends it', 'exit', { status: 7, stderr: '' }],
  [
    'an uncaught exception in mid-traffic is reported',
    'throw',
    { status: 1, stderr: expect.stringContaining('thrown on purpose') },
  ],
  ['child processes disturb no traffic and inherit no device', 'children', { status: 7, stderr: '' }],
  ['an aborted receive no longer keeps a process alive', 'abort', { status: 7, stderr: '' }],
  ['pending work keeps a process alive, and unreferenced objects do not', 'unref', { status: 7, stderr: '' }],
])('%s', async (_, ending, expected) => {
  const before = holdings(DEVICE);
  expect(await startNode(['test/binding/traffic.js', ending]).done).toMatchObject(expected);
  await eventually(() => expect(holdings(DEVICE).mr).toBeLessThanOrEqual(before.mr));
});
