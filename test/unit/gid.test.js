const { SocketAddress } = require('node:net');
const { formatGid } = require('../../dist/verbs');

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
