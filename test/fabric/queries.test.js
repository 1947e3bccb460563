// Runs in: unit
const { queryPath, readRemoteCounters } = require('../../dist/fabric');

// Arguments are checked before any port is opened. Should one slip through, this device still cannot be asked.
const device = 'absent0';

test.each([
  [{}, TypeError, 'either lid or gid'],
  [{ lid: 1, gid: 'fe80::1' }, TypeError, 'either lid or gid'],
  [{ lid: 0 }, RangeError, 'lid'],
  [{ lid: 0xc000 }, RangeError, 'lid'],
  [{ gid: 'host' }, TypeError, 'gid'],
  [{ lid: 1, pkey: 0x8000 }, RangeError, 'pkey'],
  [{ lid: 1, qosClass: 4096 }, RangeError, 'qosClass'],
  [{ lid: 1, serviceId: 2n ** 64n }, RangeError, 'serviceId'],
  [{ lid: 1, serviceId: 2 ** 53 }, RangeError, 'serviceId'],
  [{ lid: 1, timeout: 0 }, RangeError, 'timeout'],
  [{ lid: 1, retryInterval: '1' }, TypeError, 'retryInterval'],
  [{ lid: 1, signal: {} }, TypeError, 'signal'],
  [{ dlid: 1 }, TypeError, 'dlid'],
])('queryPath rejects %p', async (query, type, name) => {
  const result = queryPath({ device, ...query });
  await expect(result).rejects.toThrow(type);
  await expect(result).rejects.toThrow(name);
});

test.each([
  [{}, 'lid'],
  [{ lid: 1, remotePort: 255 }, 'remotePort'],
])('readRemoteCounters rejects %p', (query, name) =>
  expect(readRemoteCounters({ device, ...query })).rejects.toThrow(`Expected ${name}`),
);

test.each([queryPath, readRemoteCounters])('%p rejects at once when already aborted', (query) =>
  expect(query({ device, lid: 1, signal: AbortSignal.abort() })).rejects.toHaveProperty('code', 'ABORT_ERR'),
);
