const { once } = require('node:events');
const { breakRail, codeOf, hashOf, railStates, until } = require('../peers');

module.exports = (lab, { setup, transport }) => {
  // A peer that stays on the connection of its set-up has one rail.
  const testRails = setup === 'tcp' && transport === 'tcp' ? () => {} : test;
  testRails('a transfer uses every rail; calls and transfers outlive either, and it comes back', async () => {
    const runs = [];
    const note = (bytes) => (runs.push(bytes.readUInt16BE()), bytes);
    const { client, served } = await lab.pair({ methods: { note } }, { rails: 2, sliceBytes: 8192 });
    const pool = await lab.zeros(2 ** 19);
    const { token } = await served.lend(pool, { write: true });
    for (const [peer, rail] of [
      [client, 0],
      [served, 1],
    ]) {
      const mine = await lab.random(pool.length);
      const messages = Array.from({ length: 100 }, (_, index) => Buffer.alloc(index % 10 ? 900 : 30_000, index));
      const work = Promise.all([client.write(mine, token), ...messages.map((bytes) => client.call('note', bytes))]);
      await client.call('echo');
      const { down } = peer.session.rails.at(rail);
      breakRail(peer, rail);
      await down.promise;
      expect((await work).slice(1).map(hashOf)).toEqual(messages.map(hashOf));
      expect(hashOf(pool.buffer)).toBe(hashOf(mine.buffer));
      expect([runs.length, new Set(runs.splice(0)).size]).toEqual([100, 100]);
      await until(() => [client, served].every((each) => String(railStates(each)) === 'up,up'));
      await until(async () => {
        const before = client.stats().rails;
        await client.write(mine.slice(0, 2 * 8192), token);
        return client.stats().rails.every(({ bytesWritten }, index) => bytesWritten > before[index].bytesWritten);
      });
    }
  });

  test('the peer dies with its last rail', async () => {
    const { client, served } = await lab.pair();
    const lease = await served.lend(await lab.zeros(10), { read: true });
    const [calling, closed] = [codeOf(client.call('hang')), once(client, 'close')];
    await client.call('echo');
    breakRail(served, 0);
    expect([await calling, (await closed)[0].code]).toEqual(['ECONNRESET', 'ECONNRESET']);
    expect(await codeOf(client.call('echo'))).toBe('ECONNRESET');
    await lease.ended;
  });

  test('with reconnect the same peer comes back, with its memory and without its tokens', async () => {
    let admits = true;
    const handshake = ({ refuse }) => (admits ? undefined : refuse('No more'));
    const { server, client, served } = await lab.pair({ handshake }, { reconnect: true });
    const [pool, mine] = [await lab.random(1000), await lab.zeros(1000)];
    const old = await served.lend(pool, { read: true });
    await client.read(mine.slice(0, 1), old.token);
    const [calling, reconnected] = [codeOf(client.call('hang')), once(client, 'reconnect')];
    breakRail(client, 0);
    await once(client, 'disconnect');
    expect(await Promise.all([calling, client.call('echo', 'waited')])).toEqual(['ECONNRESET', 'waited']);
    await Promise.all([reconnected, old.ended]);
    expect(await codeOf(client.read(mine, old.token))).toBe('ERR_RDMA_LEASE_ENDED');
    await client.read(mine, (await server.peers[0].lend(pool, { read: true })).token);
    expect(hashOf(mine.buffer)).toBe(hashOf(pool.buffer));

    admits = false;
    void server.peers[0].close();
    expect((await once(client, 'close'))[0]).toMatchObject({ code: 'ERR_RDMA_REJECTED', reason: 'No more' });
  });
};
