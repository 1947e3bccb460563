// Runs in: rxe
// Both roles, against a peer that shares no code with the library.
const { once } = require('node:events');
const { createInterface } = require('node:readline');
const { ADDRESS: host, DEVICE: device } = require('../helpers/drivers');
const { start } = require('../helpers/processes');
const { codeOf, hashOf, until } = require('../rpc/peers');
const { BOTH, useEngines } = require('./engines');

const lab = useEngines(host);
const length = 300_000;

async function startPeer(settings) {
  const words = [require.resolve('./peer.py'), JSON.stringify({ host, device, ...settings })];
  const { child, done } = start('/usr/bin/python3', words, { timeout: 170_000 });
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  async function answer() {
    const { value } = await lines.next();
    if (value === undefined) throw new Error((await done).stderr);
    return JSON.parse(value);
  }
  const command = (what, fields) => (
    child.stdin.write(`${JSON.stringify({ do: what, length, ...fields })}\n`),
    answer()
  );
  return lab.keep({ ...(await answer()), command, close: () => (child.kill('SIGKILL'), done) });
}

const ENGINES = [
  ['a current', { old: false, count: 3 }],
  ['an older', { old: true, count: 4 }],
];

// Each takes a guest half a minute, so the second waits for --all.
test.each(ENGINES.slice(0, process.env.RDMA_VERBS_WHOLE ? 2 : 1))(
  'bytes move both ways, in both roles, with %s engine',
  async (_, settings) => {
    const [engine, peer] = await Promise.all([lab.engine({ stallTimeout: 10_000 }), startPeer(settings)]);
    const segment = await engine.open(peer.name);
    expect(segment.buffers).toEqual([{ name: 'cpu:0', address: BigInt(peer.address), length: 2 ** 20 }]);
    const [memory, copy] = [await lab.random(length), Buffer.alloc(length)];
    await segment.write(memory, BigInt(peer.address) + 7n);
    await segment.notify('gateway', 'ready');
    expect(await peer.command('hash', { offset: 7 })).toBe(hashOf(memory.buffer));
    expect(await peer.command('notifications')).toEqual([{ name: 'gateway', notify_msg: 'ready' }]);
    const filled = await peer.command('fill');
    await segment.read(copy, peer.address);
    expect(hashOf(copy)).toBe(filled);

    // The peer would use the queue pairs that it has, if this side had asked for those under its own name.
    const exposed = await engine.expose(memory, BOTH);
    const where = { name: engine.name, address: String(exposed.address) };
    const [{ key }, [notification]] = await Promise.all([peer.command('write', where), once(engine, 'notify')]);
    expect([hashOf(memory.buffer), notification.message]).toEqual([filled, `write ${length}`]);
    memory.buffer.reverse();
    await peer.command('read', where);
    expect(await peer.command('hash')).toBe(hashOf(memory.buffer));

    await exposed.close();
    memory.buffer.fill(0);
    expect([(await peer.command('write', { ...where, key })).status, memory.buffer.some(Boolean)]).toEqual([
      'failed',
      false,
    ]);
    await until(() => engine.stats().peers === 0);
    await peer.close();
    expect(await codeOf(segment.write(memory.slice(0, 8), peer.address, { timeout: 200 }))).toBe('ETIMEDOUT');
    expect(await codeOf(segment.write(memory, peer.address))).toBe('ECONNREFUSED');
    expect(engine.errors).toEqual([]);
  },
);
