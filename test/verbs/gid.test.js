// Runs in: unit
const { SocketAddress } = require('node:net');
const { formatGid, normalizeGid } = require('../../dist/verbs');

test('a GID is written as Node writes an IPv6 address, wherever its zeros are', () => {
  const differing = [];
  for (let shape = 0; shape < 3 ** 8; shape++) {
    const groups = [...shape.toString(3).padStart(8, '0')].map((digit) => ['0000', '0001', 'ffff'][digit]);
    const written = formatGid(Buffer.from(groups.join(''), 'hex'));
    const { address } = new SocketAddress({ address: groups.join(':'), family: 'ipv6' });
    if (written !== address) differing.push([written, address]);
  }
  expect(differing).toEqual([]);
});

test.each([
  '00:00:00:00:00:00:00:00:00:00:ff:ff:c0:00:02:01',
  ' 00:00:00:00:00:00:00:00:00:00:FF:FF:C0:00:02:01\n',
  '0:0:0:0:0:0:0:0:0:0:ff:ff:c0:0:2:1',
  '0x00: 0x00: 0x00: 0x00: 0x00: 0x00: 0x00: 0x00: 0x00: 0x00: 0XFF: 0xff: 0xc0: 0x00: 0x02: 0x01',
])('%j is a GID of 16 bytes', (written) => {
  expect(normalizeGid('gid', written)).toBe('::ffff:192.0.2.1');
});

test.each([
  '00:00:00:00:00:00:00:00:00:ff:ff:c0:00:02:01',
  '00:00:00:00:00:00:00:00:00:00:00:ff:ff:c0:00:02:01',
  '00:00:00:00:00:00:00:00:00:00:ff:fg:c0:00:02:01',
  // Some programs print the bytes in decimal.
  '00:00:00:00:00:00:00:00:00:00:255:255:192:00:02:01',
])('%j is refused', (written) => {
  expect(() => normalizeGid('gid', written)).toThrow(/gid to be a GID.*16 hexadecimal bytes with colons/);
});
