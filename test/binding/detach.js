// Takes each kind of buffer away, in each way that this Node has, while the device is using it.
const assert = require('node:assert/strict');
const { openDevice } = require('rdma-verbs');
const { pairIn } = require('../helpers/device');
const { DEVICE } = require('../helpers/drivers');
const { collectGarbage } = require('../helpers/gc');

const BYTES = 2 ** 20;

const KINDS = {
  allocated: (domain) => domain.allocate(BYTES),
  shared: (domain) => domain.register(new SharedArrayBuffer(BYTES)),
  plain: (domain) => domain.register(new ArrayBuffer(BYTES)),
};

const WAYS = {
  clone: (buffer) => structuredClone(buffer, { transfer: [buffer] }),
  transfer: (buffer) => buffer.transfer(),
  shrink: (buffer) => buffer.transfer(8),
  stream: (buffer) =>
    new ReadableStream({ type: 'bytes', start: (controller) => controller.enqueue(new Uint8Array(buffer)) }),
  drop() {},
};

/** Returns whether the buffer came off. What it was moved into is dropped, so that its memory can be freed. */
function takeAway(region, way) {
  const { buffer } = region.buffer;
  try {
    WAYS[way](buffer);
  } catch {
    // Refusing is the best outcome, and Node 20 has no transfer().
  }
  return buffer.byteLength === 0;
}

async function attempt(domain, kind, way) {
  const [a] = await pairIn(domain);
  const target = domain.allocate(BYTES, { remoteRead: true, remoteWrite: true });
  let region = KINDS[kind](domain);
  region.buffer.fill(7);
  // These only read the region, so that the one known hole cannot corrupt this process's heap.
  const work = [a.write(region, target.remote()), a.write(region, target.remote())];
  // Any close posts what is staged.
  domain.allocate(1).close();
  // Staged and not yet posted: the addon would copy it inline.
  work.push(a.write(region.slice(0, 8), target.remote()));
  const settling = Promise.allSettled(work);
  const detached = takeAway(region, way);
  const exposed = detached && kind === 'plain';
  if (exposed) await assert.rejects(a.write(region, target.remote()), /detached/);
  region = undefined;
  await collectGarbage();

  const outcomes = await settling;
  if (exposed) {
    assert.equal(outcomes[2].reason?.status, 'localProtectionError');
  } else {
    assert.deepEqual(
      outcomes.map(({ reason }) => reason),
      [undefined, undefined, undefined],
    );
    await a.read(domain.allocate(1), target.remote());
    assert.ok(target.buffer.equals(Buffer.alloc(BYTES, 7)), `${kind} memory changed after ${way}`);
  }
  return exposed;
}

async function main() {
  const device = openDevice(DEVICE);
  const memory = new WebAssembly.Memory({ initial: 1, maximum: 2 });
  device.createProtectionDomain().register(memory.buffer);
  assert.equal(memory.grow(1), 1);

  const exposed = [];
  for (const kind of Object.keys(KINDS)) {
    for (const way of Object.keys(WAYS)) {
      const domain = device.createProtectionDomain();
      if (await attempt(domain, kind, way)) exposed.push(way);
      domain.close();
    }
  }
  console.log(JSON.stringify({ major: parseInt(process.versions.node), exposed }));
}

main();
