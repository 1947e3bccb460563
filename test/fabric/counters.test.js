// Runs in: unit
const { counterRates, readAllCounters, readCounters } = require('../../dist/fabric');
const { onePort, useSysfsTrees } = require('../helpers/sysfs-tree');

const sysfsOf = useSysfsTrees();
const read = (device) => readCounters({ sysfs: sysfsOf({ device0: device }) });

describe('driver naming', () => {
  test('mlx5 counts data in words', async () => {
    const { counters, raw, saturated } = await read(
      onePort({
        counters: {
          port_xmit_data: 2n ** 62n + 1n,
          port_rcv_data: 25,
          port_xmit_packets: 3,
          port_rcv_packets: 4,
          port_rcv_errors: 5,
          port_xmit_discards: 6,
          port_xmit_wait: 7,
          symbol_error: 65_535,
          link_error_recovery: 0,
          link_downed: 9,
          VL15_dropped: 10,
        },
        hw_counters: { lifespan: 10, duplicate_request: 11, out_of_sequence: 12, np_cnp_sent: 13 },
      }),
    );
    expect(counters).toStrictEqual({
      bytesSent: 2n ** 64n + 4n,
      bytesReceived: 100n,
      packetsSent: 3n,
      packetsReceived: 4n,
      receiveErrors: 5n,
      sendDiscards: 6n,
      sendWaitTicks: 7n,
      symbolErrors: 65_535n,
      linkRecoveries: 0n,
      linkDowns: 9n,
      duplicateRequests: 11n,
      outOfSequenceRequests: 12n,
    });
    expect(raw).toMatchObject({ 'counters/port_rcv_data': 25n, 'hw_counters/np_cnp_sent': 13n });
    expect(Object.keys(raw)).not.toContain('hw_counters/lifespan');
    expect(saturated).toEqual(['symbolErrors', 'counters/symbol_error']);
  });

  test('efa also has counters on the device', async () => {
    const hw_counters = { tx_bytes: 1, rx_bytes: 2, tx_pkts: 3, rx_pkts: 4, rx_drops: 5, send_bytes: 6 };
    const { counters, raw } = await read({ ...onePort({ hw_counters }), hw_counters: { submitted_cmds: 7 } });
    expect(counters).toStrictEqual({
      bytesSent: 1n,
      bytesReceived: 2n,
      packetsSent: 3n,
      packetsReceived: 4n,
      receiveDiscards: 5n,
    });
    expect(raw).toMatchObject({ 'hw_counters/send_bytes': 6n, 'device/hw_counters/submitted_cmds': 7n });
  });

  test('irdma splits each count by IP version', async () => {
    const names = ['OutOctets', 'InOctets', 'OutPkts', 'InPkts', 'OutNoRoutes', 'InTruncatedPkts', 'InDiscards'];
    const files = names.flatMap((name, index) => [
      [`ip4${name}`, index + 1],
      [`ip6${name}`, (index + 1) * 10],
    ]);
    expect((await read(onePort({ hw_counters: Object.fromEntries(files) }))).counters).toStrictEqual({
      bytesSent: 11n,
      bytesReceived: 22n,
      packetsSent: 33n,
      packetsReceived: 44n,
      sendErrors: 55n,
      receiveErrors: 66n,
      receiveDiscards: 77n,
    });
  });

  test('bnxt_re', async () => {
    const traffic = { tx_bytes: 1, rx_bytes: 2, tx_pkts: 3, rx_pkts: 4, tx_roce_only_bytes: 99 };
    const errors = { tx_roce_errors: 5, rx_roce_errors: 6, tx_roce_discards: 7, rx_roce_discards: 8 };
    const hw_counters = { ...traffic, ...errors, dup_req: 9, oos_drop_count: 10 };
    expect((await read(onePort({ hw_counters }))).counters).toStrictEqual({
      bytesSent: 1n,
      bytesReceived: 2n,
      packetsSent: 3n,
      packetsReceived: 4n,
      sendErrors: 5n,
      receiveErrors: 6n,
      sendDiscards: 7n,
      receiveDiscards: 8n,
      duplicateRequests: 9n,
      outOfSequenceRequests: 10n,
    });
  });

  test("rxe has no bytes, and its link_downed is not InfiniBand's 8-bit one", async () => {
    const sample = await read(onePort({ hw_counters: { sent_pkts: 1, rcvd_pkts: 2, link_downed: 255 } }));
    expect(sample.counters).toStrictEqual({ packetsSent: 1n, packetsReceived: 2n, linkDowns: 255n });
    expect(sample.saturated).toEqual([]);
  });

  test('a counter that cannot be read is absent', async () => {
    const counters = { port_xmit_data: 'N/A (no PMA)', port_rcv_data: '', symbol_error: {}, port_rcv_packets: 1 };
    expect((await read(onePort({ counters }))).raw).toStrictEqual({ 'counters/port_rcv_packets': 1n });
  });
});

describe('choosing ports', () => {
  const down = { state: '1: DOWN' };
  const sysfs = sysfsOf({
    mlx5_10: onePort(),
    mlx5_2: { ports: { 1: down, 2: { state: '4: ACTIVE' } } },
    mlx5_0: onePort(down),
  });
  const nameOf = ({ device, port }) => `${device}/${port}`;

  test.each([
    [{}, 'mlx5_2/2'],
    [{ port: 1 }, 'mlx5_10/1'],
    [{ device: ' MLX5_0 ' }, 'mlx5_0/1'],
    [{ device: { name: 'mlx5_2' }, port: 1 }, 'mlx5_2/1'],
  ])('%j is %s', async (options, expected) => {
    expect(nameOf(await readCounters({ sysfs, ...options }))).toBe(expected);
  });

  test('all of them, in natural order', async () => {
    expect((await readAllCounters({ sysfs })).map(nameOf)).toEqual(['mlx5_0/1', 'mlx5_2/1', 'mlx5_2/2', 'mlx5_10/1']);
  });

  test.each([
    [{ device: 'mlx5_1' }, /no RDMA device named mlx5_1\. Choose from: mlx5_0 port 1/],
    [{ device: 'mlx5_0', port: 2 }, /with a port 2/],
    [{ sysfs: `${sysfs}/absent` }, /lists none/],
    [{ device: '../mlx5_0' }, /Expected device/],
    [{ device: null }, /Expected device/],
    [{ port: 0 }, /Expected port/],
    [{ devise: 'mlx5_0' }, /Expected each option/],
  ])('%j is refused', (options, message) => expect(readCounters({ sysfs, ...options })).rejects.toThrow(message));
});

describe('counterRates', () => {
  async function overTwoSeconds(before, after) {
    return counterRates(
      { ...(await read(onePort(before))), timeMilliseconds: 1000 },
      { ...(await read(onePort(after))), timeMilliseconds: 3000 },
    );
  }

  test('a small rise in a large count is exact', async () => {
    const rates = await overTwoSeconds(
      { counters: { port_xmit_data: 2n ** 60n } },
      { counters: { port_xmit_data: 2n ** 60n + 3n } },
    );
    expect(rates).toEqual({
      intervalMilliseconds: 2000,
      perSecond: { bytesSent: 6 },
      rawPerSecond: { 'counters/port_xmit_data': 1.5 },
      reset: [],
      saturated: [],
    });
  });

  test('a reset, saturated or new counter has no rate, while a still one has 0', async () => {
    const rates = await overTwoSeconds(
      { counters: { port_rcv_packets: 900, port_xmit_data: 5, link_downed: 255, symbol_error: 1 } },
      {
        counters: {
          port_rcv_packets: 7,
          port_xmit_data: 0xffffffff,
          link_downed: 255,
          symbol_error: 1,
          port_rcv_data: 8,
        },
      },
    );
    expect(rates.perSecond).toStrictEqual({ symbolErrors: 0 });
    expect(rates.reset).toEqual(['packetsReceived', 'counters/port_rcv_packets']);
    expect(rates.saturated).toEqual(['bytesSent', 'linkDowns', 'counters/link_downed', 'counters/port_xmit_data']);
  });

  test('a reset is seen even when the sum rises', async () => {
    const rates = await overTwoSeconds(
      { hw_counters: { ip4InPkts: 10, ip6InPkts: 10 } },
      { hw_counters: { ip4InPkts: 1, ip6InPkts: 100 } },
    );
    expect([rates.perSecond, rates.reset]).toEqual([{}, ['packetsReceived', 'hw_counters/ip4InPkts']]);
  });

  test('samples must be of one port, and in order', async () => {
    const [first, second] = [await read(onePort()), await read(onePort())];
    expect(() => counterRates(second, first)).toThrow(/from before to after/);
    expect(() => counterRates(first, first)).toThrow(RangeError);
    expect(() => counterRates(first, { ...second, port: 2 })).toThrow(/a sample of device0 port 1/);
    expect(() => counterRates(undefined, second)).toThrow(/Expected before to be a sample/);
  });
});
