// Runs in: simulated, rxe, siw
const { execFileSync, spawnSync } = require('node:child_process');
const { createHash, randomFillSync } = require('node:crypto');
const {
  appendFileSync,
  closeSync,
  mkdtempSync,
  openSync,
  readdirSync,
  readFileSync,
  rmSync,
  truncateSync,
  writeFileSync,
} = require('node:fs');
const { tmpdir } = require('node:os');
const { join } = require('node:path');
const { PATHS } = require('../../scripts/bench/build');
const { failure, landed, useDevice } = require('../helpers/device');
const { driver, has } = require('../helpers/drivers');

const lab = useDevice();
const folder = mkdtempSync(join(tmpdir(), 'mapped-'));
afterAll(() => rmSync(folder, { recursive: true }));

function fileOf(name, bytes) {
  writeFileSync(join(folder, name), bytes, { mode: 0o444 });
  return join(folder, name);
}

/** A field of the mapping that a region starts in, from /proc. */
function mappingField(region, name) {
  const { address } = region.remote();
  const mapping = readFileSync('/proc/self/smaps', 'utf8')
    .split(/^(?=[\da-f]+-[\da-f]+ )/m)
    .find((text) => {
      const [, start, end] = /^(\w+)-(\w+)/.exec(text);
      return BigInt(`0x${start}`) <= address && address < BigInt(`0x${end}`);
    });
  return new RegExp(`^${name}:\\s*(.*)$`, 'm').exec(mapping)[1];
}

test('a peer reads a read-only file of 100 MB with the right hash', async () => {
  const [parts, partBytes] = [20, 5_000_000];
  const path = join(folder, 'large');
  const [written, read] = [createHash('md5'), createHash('md5')];
  const part = randomFillSync(Buffer.alloc(partBytes));
  for (let index = 0; index < parts; index++) {
    // Each page differs from its like in the other parts.
    for (let at = 0; at < partBytes; at += 4000) part[at] = index;
    appendFileSync(path, part);
    written.update(part);
  }
  execFileSync('chmod', ['a-w', path]);

  const [peer] = await lab.pair();
  const file = await lab.domain.mapFileAsync(path, { remoteRead: true });
  const sink = lab.target(partBytes);
  for (let start = 0; start < file.length; start += partBytes) {
    await peer.read(sink, file.remote(start, start + partBytes));
    read.update(sink.buffer);
  }
  expect([file.length, read.digest('hex')]).toEqual([100_000_000, written.digest('hex')]);
  rmSync(path);
}, 400_000);

test('a part of a file can be sent and written from, at any offset and size', async () => {
  const bytes = randomFillSync(Buffer.alloc(20_000));
  const [a, b] = await lab.pair();
  const file = lab.domain.mapFile(fileOf('part', bytes), { start: 4099, end: 19_000 });
  const [target, inbox] = [lab.target(file.length), lab.target(5)];
  await Promise.all([a.write(file, target.remote()), b.receive(inbox), a.send(file.slice(0, 5))]);
  expect([target.buffer.equals(bytes.subarray(4099, 19_000)), inbox.buffer]).toEqual([
    true,
    bytes.subarray(4099, 4104),
  ]);
  expect((await failure(() => file.buffer)).message).toMatch(/mapped file has no buffer/);
  expect((await failure(() => file.view(Uint8Array))).code).toBe('ERR_RDMA_INVALID_STATE');
  expect((await failure(a.send(file.slice(0, 5), { inline: true }))).message).toMatch(/inline/);
});

test('read-only memory is a source, and is refused as a destination before anything is posted', async () => {
  const [a, b] = await lab.pair();
  const bytes = randomFillSync(Buffer.alloc(300));
  const target = lab.target(300);
  const regions = [
    lab.domain.register(bytes, { readOnly: true, remoteRead: true }),
    lab.domain.mapFile(fileOf('source', bytes), { remoteRead: true }),
  ];
  const completionQueue = lab.device.createCompletionQueue({ mode: 'manual' });
  const [{ batch }] = await lab.pair({ completionQueue }, {});
  for (const region of regions) {
    for (const fill of [
      () => b.receive(region),
      () => a.read(region.slice(1), target.remote()),
      () => a.readBlocks(region, target.remote(), { blockBytes: 10, localBlocks: [1] }),
      () => batch.receive(1, region),
      () => batch.read(1, region, 0, 8, target.remote()),
      ...(has('fetchAdd') ? [() => batch.fetchAdd(1, region, 0, target.remote(), 0, 1n)] : []),
    ]) {
      expect(await failure(fill)).toMatchObject({ name: 'TypeError', message: expect.stringContaining('readOnly') });
    }
    for (const copy of [() => a.write(region, target.remote()), () => a.read(target, region.remote())]) {
      target.buffer.fill(0);
      await copy();
      await landed(a);
      expect(target.buffer).toEqual(bytes);
    }
  }
  expect((await failure(() => lab.domain.register(bytes, { readOnly: true, remoteWrite: true }))).message).toMatch(
    /remoteWrite.*readOnly/,
  );
});

test('what cannot be mapped is named, and leaves no descriptor open', async () => {
  const path = fileOf('ten', Buffer.alloc(10));
  execFileSync('mkfifo', [join(folder, 'fifo')]);
  const before = readdirSync('/proc/self/fd').length;
  for (const [values, message] of [
    [[join(folder, 'absent')], /ENOENT.*absent/],
    [[folder], /regular file/],
    [[join(folder, 'fifo')], /regular file/],
    [[fileOf('empty', '')], /not empty/],
    [[path, { start: 10 }], /start.* 0 to 9/],
    [[path, { start: 4, end: 11 }], /end.* 5 to 10/],
    [[path, { remoteWrite: true }], /remoteWrite/],
  ]) {
    expect((await failure(() => lab.domain.mapFile(...values))).message).toMatch(message);
    expect((await failure(lab.domain.mapFileAsync(...values))).message).toMatch(message);
  }
  lab.domain.mapFile(path).close();
  expect(readdirSync('/proc/self/fd').length).toBe(before);
});

test('closeAsync ends the key, and the bytes stay', async () => {
  const [a] = await lab.pair();
  const region = lab.random(100, { remoteRead: true });
  const [bytes, remote, sink] = [Buffer.from(region.buffer), region.remote(), lab.target(100)];
  const closing = region.closeAsync();
  expect(region.closed).toBe(true);
  await Promise.all([closing, region.closeAsync()]);
  await failure(a.read(sink, remote));
  expect([region.buffer, sink.buffer]).toEqual([bytes, Buffer.alloc(100)]);
});

test('bytes that are stored while a region is being closed stay', async () => {
  const region = lab.domain.allocate(2 ** 22);
  const closing = region.closeAsync();
  region.buffer.fill(1);
  await closing;
  expect(region.buffer.includes(0)).toBe(false);
});

test('allocated memory is kept from child processes, so that fork need not copy it', () => {
  for (const options of [{}, { hugePages: true }]) {
    expect(mappingField(lab.domain.allocate(5000, options), 'VmFlags').split(' ')).toContain('dc');
  }
  expect(spawnSync('true').status).toBe(0);
});

async function expectToWork(region) {
  const [a] = await lab.pair();
  const source = lab.random(10_000);
  expect(region.remote().address % 2n ** 21n).toBe(0n);
  await a.write(source, region.remote(region.length - 10_000));
  await landed(a);
  expect(region.buffer.subarray(-10_000)).toEqual(source.buffer);
}

test('hugePages gives aligned memory that the kernel is asked to back with them', async () => {
  const region = lab.domain.allocate(3 * 2 ** 20 + 1, { hugePages: true, remoteWrite: true });
  expect(mappingField(region, 'VmFlags')).toMatch(/\b(hg|ht)\b/);
  await expectToWork(region);
});

// The stand-in pins nothing, and only a guest's huge pages are ours to reserve.
if (driver.software) {
  test('hugePages takes reserved ones where there are any', async () => {
    writeFileSync('/proc/sys/vm/nr_hugepages', '2');
    const region = await lab.domain.allocateAsync(3 * 2 ** 20, { hugePages: true, remoteWrite: true });
    writeFileSync('/proc/sys/vm/nr_hugepages', '0');
    expect(mappingField(region, 'KernelPageSize')).toBe('2048 kB');
    await expectToWork(region);
  });

  test('a file that is truncated while it is mapped still gives the bytes that it had', async () => {
    const bytes = randomFillSync(Buffer.alloc(50_000));
    const path = fileOf('shrinking', bytes);
    const [a, b] = await lab.pair();
    const [file, sink, inbox] = [lab.domain.mapFile(path, { remoteRead: true }), lab.target(50_000), lab.target(8)];
    truncateSync(path, 0);
    await Promise.all([a.read(sink, file.remote()), b.receive(inbox), a.send(file.slice(49_992))]);
    expect([sink.buffer.equals(bytes), inbox.buffer]).toEqual([true, bytes.subarray(49_992)]);
  });
}

test('registering memory that cannot be written names readOnly, and works with it', async () => {
  const bytes = randomFillSync(Buffer.alloc(10_000));
  const descriptor = openSync(fileOf('foreign', bytes), 'r');
  const mapping = require(PATHS.readOnlyMapping).mapReadOnly(descriptor, bytes.length);
  closeSync(descriptor);
  for (const register of ['register', 'registerAsync']) {
    const error = await failure(() => lab.domain[register](mapping));
    expect([error.code, error.message]).toEqual(['EFAULT', expect.stringContaining('{ readOnly: true }')]);
  }
  const [a] = await lab.pair();
  const sink = lab.target(10_000);
  await a.read(sink, lab.domain.register(mapping, { readOnly: true, remoteRead: true }).remote());
  expect(sink.buffer.equals(bytes)).toBe(true);
});
