// Runs in: unit
const { startCli } = require('../helpers/processes');

test.each([
  [['--size', '64Q'], 'a number of bytes'],
  [['--size', '0'], 'from 1 to'],
  [['--size', '64,2G'], 'from 1 to 1073741824'],
  [['--size', '64', '--all'], 'cannot be used with'],
  [['--operation', 'write,copy'], "one of 'send'"],
  [['--style', 'callback'], "one of 'promise', 'batch'"],
  [['--depth', '0'], 'from 1 to 1024'],
  [['--duration', 'long'], 'a positive number of seconds'],
  [['--busy-poll', '1'], 'from 0 to 0.01 seconds'],
  [['--server', '--device', 'rxe0'], 'the address chooses the device'],
  [['--layer', 'call,quic'], "one of 'verbs'"],
  [['--layer', 'verbs', '--against', 'tcp'], 'no counterpart'],
  [['--against', 'udp'], "one of 'tcp'"],
  [['--plot', '/absent/plot.svg'], '/absent/plot.svg'],
  [['--max-time', '5'], 'need --server'],
])('bench %j is a usage error', async (words, complaint) => {
  expect(await startCli('bench', ...words).done).toMatchObject({
    status: 2,
    stdout: '',
    stderr: expect.stringContaining(complaint),
  });
});
