const { once } = require('node:events');
const { readFileSync } = require('node:fs');
const { setTimeout: delay } = require('node:timers/promises');
const { startScript } = require('../../helpers/processes');
const { codeOf, readAll, until } = require('../peers');

async function writer(require, { place, ports }) {
  const { allocate, connect } = require('rdma-verbs/rpc');
  const mine = await allocate(2 ** 19);
  mine.buffer.fill(1);
  for (const port of ports) {
    const peer = await connect({ ...place, port });
    const token = await peer.call('open');
    try {
      for (;;) await peer.write(mine, token);
    } catch ({ code }) {
      await peer.write(mine.slice(0, 1), await peer.call('report', code));
    }
    await peer.close();
  }
}

async function logger(require, { place, port }) {
  const methods = { log: (word) => (console.log(`ran ${word}`), word === 'fatal' ? new Promise(() => {}) : word) };
  const server = await require('rdma-verbs/rpc').listen({ ...place, port, methods });
  console.log(`port ${server.address().port}\n`);
}

async function leaver(require, { place }) {
  const leave = () => void server.close().then(() => process.exit());
  async function* last() {
    leave();
    yield* Array(4).fill(Buffer.alloc(100_000, 7));
  }
  const server = await require('rdma-verbs/rpc').listen({ ...place, methods: { last } });
  console.log(`port ${server.address().port}\n`);
}

const isStopped = ({ pid }) => /\) T /.test(readFileSync(`/proc/${pid}/stat`, 'latin1'));

module.exports = (lab, place) => {
  const start = (script, values) => {
    const started = startScript(script, { place, ...values });
    lab.keep({ close: () => (started.child.kill('SIGKILL'), started.done) });
    return started;
  };

  test('a writer that is stopped, revoked and continued changes no byte, and can still call', async () => {
    const rounds = [];
    for (const trustPeers of [false, true]) {
      const round = { pool: await lab.zeros(2 ** 19), proof: await lab.zeros(1) };
      const methods = {
        open: async (_, { peer }) => (round.lease = await peer.lend(round.pool, { write: true })).token,
        report: async (code, { peer }) => ((round.code = code), (await peer.lend(round.proof, { write: true })).token),
      };
      round.server = await lab.listen({ methods, trustPeers, revokeTimeout: 200 });
      rounds.push(round);
    }
    const { child, done } = start(writer, { ports: rounds.map(({ server }) => server.address().port) });
    for (const round of rounds) {
      await until(() => round.pool.buffer[0] === 1 || child.exitCode !== null);
      if (child.exitCode !== null) throw new Error((await done).stderr);
      child.kill('SIGSTOP');
      await until(() => isStopped(child));
      await round.lease.revoke();
      round.pool.buffer.fill(2);
      await delay(100);
      child.kill('SIGCONT');
      await until(() => round.proof.buffer[0] === 1);
      expect([round.code, round.pool.buffer.includes(1)]).toEqual(['ERR_RDMA_LEASE_ENDED', false]);
    }
    expect(await done).toMatchObject({ status: 0, stderr: '' });
  });

  test('the last bytes of a server that has closed arrive, although its process ends at once', async () => {
    const { printed, done } = start(leaver, {});
    const port = Number((await printed(/port (\d+)\n/))[1]);
    const client = await lab.connect({ address: () => ({ port }) });
    const closed = once(client, 'close');
    const [items, outcome] = await readAll(client.stream('last'));
    expect([Buffer.concat(items).equals(Buffer.alloc(400_000, 7)), outcome, await closed]).toEqual([
      true,
      'ended',
      [undefined],
    ]);
    expect(await done).toMatchObject({ status: 0, stderr: '' });
  });

  test('a client outlives a server that is killed and restarted, and no call runs twice', async () => {
    const first = start(logger, { port: 0 });
    const port = Number((await first.printed(/port (\d+)\n/))[1]);
    const client = await lab.connect({ address: () => ({ port }) }, { reconnect: true, railTimeout: 12_000 });
    await client.call('log', 'before');
    const fatal = codeOf(client.call('log', 'fatal'));
    await first.printed(/ran fatal/);
    first.child.kill('SIGKILL');
    await Promise.all([once(client, 'disconnect'), first.done]);
    const [after, reconnected] = [client.call('log', 'after'), once(client, 'reconnect')];
    const second = start(logger, { port });
    expect([await fatal, await after, await reconnected]).toEqual(['ECONNRESET', 'after', []]);
    await second.printed(/ran after/);
    second.child.kill('SIGKILL');
    const logs = await Promise.all([first.done, second.done]);
    expect(logs.map(({ stdout }) => stdout.match(/ran \w+/g))).toEqual([['ran before', 'ran fatal'], ['ran after']]);
  });
};
