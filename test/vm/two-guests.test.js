const { BOOT_TIMEOUT, runVm, testWithAll } = require('./runner');

jest.setTimeout(BOOT_TIMEOUT);

test('data crosses a lossy link, and the survivor decides the status', async () => {
  const script = `
    export PATH=$PATH:/usr/sbin
    echo "$RDMA_VERBS_GUEST: $RDMA_VERBS_ADDRESS to $RDMA_VERBS_PEER_ADDRESS"
    if [ $RDMA_VERBS_GUEST = 0 ]; then
      ibv_rc_pingpong -g 1 -n 50 -c -e
      sleep 2
      echo b > /proc/sysrq-trigger
    fi
    until ibv_rc_pingpong -g 1 -n 50 -c -e $RDMA_VERBS_PEER_ADDRESS; do sleep 1; done
    tc -s qdisc show dev $RDMA_VERBS_INTERFACE
    sleep 5`;
  const link = ['--loss', ' 5 %', '--delay', '0.002', '--reorder', '25'];
  const options = ['--guests', '2', ...link, '--allow-guest-loss', '--timeout', '120'];
  const { status, stdout, stderr } = await runVm([...options, '--', 'sh', '-c', script]);
  expect(stderr).toContain('Guest 0 vanished');
  expect(status).toBe(0);
  expect(stdout).toContain('0: 192.0.2.1 to 192.0.2.2');
  expect(stdout).toContain('1: 192.0.2.2 to 192.0.2.1');
  expect(stdout.match(/^50 iters/gm)).toHaveLength(2);
  expect(stdout).toMatch(/netem .*delay 2ms loss 5% reorder 25%.*\n.*dropped [1-9]/);
});

testWithAll('siw works across the link, and the status is the first that is not zero', async () => {
  const script = `
    # An rping client that is refused hangs, and probing siw's own port can end its listener. So another port says when.
    if [ $RDMA_VERBS_GUEST = 0 ]; then
      rping -s -a $RDMA_VERBS_ADDRESS -C 3 &
      until rdma resource show cm_id | grep -q LISTEN; do sleep 0.2; done
      "$0" --eval 'net.createServer(() => process.exit()).listen(7175)'
      wait; sleep 5; echo late; exit 9
    fi
    until (: < /dev/tcp/$RDMA_VERBS_PEER_ADDRESS/7175) 2> /dev/null; do sleep 0.2; done
    rping -c -a $RDMA_VERBS_PEER_ADDRESS -C 3 -V -v
    exit 7`;
  const options = ['--guests', '2', '--device', 'siw,rxe', '--timeout', '120'];
  const { status, stdout } = await runVm([...options, '--', 'bash', '-c', script, process.execPath]);
  expect(status).toBe(7);
  expect(stdout).toMatch(/rdma-ping-2[^]*late/);
});
