// Runs in: vm
const { BOOT_TIMEOUT, cueFolder, HANG_LIMIT, startVm, temporaryFolder, testWithAll } = require('../helpers/guests');

jest.setTimeout(BOOT_TIMEOUT);

const cues = cueFolder();
const working = temporaryFolder();
const PAIR = ['--guests', '2', '--cpus', '1', ...HANG_LIMIT, ...cues.options];

test('data crosses a lossy link, and the survivor decides the status', async () => {
  const script = `
    export PATH=$PATH:/usr/sbin
    echo "$RDMA_VERBS_GUEST: $RDMA_VERBS_ADDRESS to $RDMA_VERBS_PEER_ADDRESS"
    # A failure ends this shell too, so that the test does not wait in vain.
    ("$0" "$1" || kill $$) &
    if [ $RDMA_VERBS_GUEST = 0 ]; then
      ${cues.wait('vanish')}
      echo b > /proc/sysrq-trigger
    fi
    ${cues.wait('gone')}
    tc -s qdisc show dev $RDMA_VERBS_INTERFACE`;
  const link = ['--loss', ' 5 %', '--delay', '0.002', '--reorder', '25', '--allow-guest-loss'];
  const command = ['sh', '-c', script, process.execPath, require.resolve('./lossy-link')];
  const { result, said } = startVm([...PAIR, ...link, '--', ...command]);
  await said('stdout', '0: 50 rounds');
  await said('stdout', '1: 50 rounds');
  cues.give('vanish');
  await said('stderr', 'Guest 0 vanished');
  cues.give('gone');
  const { status, stdout } = await result;
  expect(status).toBe(0);
  expect(stdout).toContain('0: 192.0.2.1 to 192.0.2.2');
  expect(stdout).toContain('1: 192.0.2.2 to 192.0.2.1');
  expect(stdout).toMatch(/netem .*delay 2ms loss 5% reorder 25%.*\n.*dropped [1-9]/);
});

testWithAll('siw works across the link, and the status is the first that is not zero', async () => {
  const script = `
    if [ $RDMA_VERBS_GUEST = 0 ]; then
      rping -s -a $RDMA_VERBS_ADDRESS -C 3 &
      until rdma resource show cm_id | grep -q LISTEN; do sleep 0.2; done
      echo listening
      ${cues.wait('failed')}
      echo late
      exit 9
    fi
    # An rping client that is refused hangs.
    ${cues.wait('listening')}
    rping -c -a $RDMA_VERBS_PEER_ADDRESS -C 3 -V -v
    # The runner remarks on this file when it has the status.
    touch left-behind
    exit 7`;
  const { result, said } = startVm([...PAIR, '--device', 'siw,rxe', '--', 'sh', '-c', script], { cwd: working });
  await said('stdout', 'listening');
  cues.give('listening');
  await said('stderr', 'is discarded');
  cues.give('failed');
  const { status, stdout } = await result;
  expect(status).toBe(7);
  expect(stdout).toMatch(/rdma-ping-2[^]*late/);
});
