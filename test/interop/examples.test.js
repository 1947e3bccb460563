const { ADDRESS, driver } = require('../support/drivers');
const { startNode } = require('../support/processes');

test('the tour moves data in every way that the device has', async () => {
  const { status, stdout } = await startNode(['examples/tour.js']).done;
  expect([status, stdout.match(/all checked/g).length]).toEqual([0, driver.iwarp ? 3 : 4]);
});

test('a key-value client fetches values by reads', async () => {
  const server = startNode(['examples/key-value.js', 'serve', '0', 'colour=red', 'size=a = b', 'colour=blue']);
  try {
    const [, port] = await server.printed(/port (\d+)/);
    const client = await startNode(['examples/key-value.js', 'get', ADDRESS, port, 'colour', 'size', 'shape']).done;
    expect(client).toMatchObject({ status: 0, stdout: 'colour=blue\nsize=a = b\nshape is not there\n' });
  } finally {
    server.child.kill();
  }
});
