const { randomBytes } = require('node:crypto');
const { once } = require('node:events');
const { codeOf, hashOf, until } = require('../peers');

module.exports = (lab, { host }) => {
  test('bytes and JSON travel both ways, as data', async () => {
    const methods = { back: (value, { peer }) => peer.call('twice', value) };
    const { client } = await lab.pair({ methods }, { methods: { twice: async (number) => 2 * number } });
    for (const value of [null, undefined, false, 0, '', 'größe 😀', [1, { a: [] }]]) {
      expect(await client.call('echo', value)).toEqual(value);
    }
    for (const length of [0, 1, 16_384, 16_385, 100_000]) {
      const bytes = randomBytes(length);
      const expected = Buffer.from(bytes);
      const calling = client.call('echo', bytes);
      bytes.fill(0);
      expect(expected.equals(await calling)).toBe(true);
    }
    expect([...(await client.call('echo', new Uint16Array([1, 0x202, 3]).subarray(1, 2)))]).toEqual([2, 2]);
    const odd = await client.call('echo', JSON.parse('{"__proto__":{"admin":true}}'));
    expect([Object.keys(odd), odd.admin]).toEqual([['__proto__'], undefined]);
    expect(await client.call('back', 21)).toBe(42);
  });

  test('a failure reaches the caller without a stack, and the peer goes on', async () => {
    const methods = {
      throws() {
        throw Object.assign(new Error('No such block'), { code: 'ENOENT' });
      },
      rejects: () => Promise.reject('text'),
      unsendable: () => 1n,
      long: () => Buffer.alloc(2000),
    };
    const { client } = await lab.pair({ methods, maxMessageBytes: 4096 }, { maxMessageBytes: 1024 });
    const error = await client.call('throws').catch((error) => error);
    expect(error).toMatchObject({ code: 'ERR_RDMA_REMOTE', message: 'No such block', remoteCode: 'ENOENT' });
    expect(error.stack).not.toContain('throws');
    await expect(client.call('rejects')).rejects.toMatchObject({ code: 'ERR_RDMA_REMOTE', message: 'text' });
    await expect(client.call('unsendable')).rejects.toThrow(/BigInt/);
    for (const name of ['missing', 'toString', 'constructor', '__proto__', '']) {
      expect(await codeOf(client.call(name))).toBe('ERR_RDMA_NO_METHOD');
    }
    await expect(client.call('long')).rejects.toMatchObject({ code: 'ERR_RDMA_LIMIT', limit: 1024 });
    await expect(client.call('echo', Buffer.alloc(4097))).rejects.toMatchObject({
      code: 'ERR_RDMA_LIMIT',
      limit: 4096,
    });
    expect(await client.call('echo', 1)).toBe(1);
  });

  test("calls past the peer's limit wait their turn, and a large one does not hold up small ones", async () => {
    let [running, most] = [0, 0];
    async function count(number) {
      most = Math.max(most, ++running);
      await new Promise(setImmediate);
      running--;
      return number;
    }
    const { client } = await lab.pair({ methods: { count, hashOf }, maxCalls: 50 });
    const numbers = Array.from({ length: 400 }, (_, index) => index);
    expect(await Promise.all(numbers.map((number) => client.call('count', number)))).toEqual(numbers);
    expect(most).toBe(50);

    const large = randomBytes(2 ** 19);
    const calls = [client.call('hashOf', large), client.call('echo', 'small')];
    expect(await Promise.race(calls)).toBe('small');
    expect(await calls[0]).toBe(hashOf(large));
  });

  test("a timeout or a signal ends one call, and fires the handler's signal", async () => {
    const seen = [];
    const watch = (name, { signal }) => (seen.push(name.length), once(signal, 'abort').then(() => seen.push('fired')));
    const { client, served } = await lab.pair({ methods: { watch }, maxCalls: 2 });
    expect(await codeOf(client.call('watch', 'a', { timeout: 20 }))).toBe('ETIMEDOUT');
    await until(() => client.stats().outgoingCalls === 0);

    // One that runs, one that is half sent, and one that waits for a slot.
    const stop = new AbortController();
    const calls = ['bb', Buffer.alloc(2 ** 24), 'cccc'].map((name) =>
      client.call('watch', name, { signal: stop.signal }),
    );
    process.nextTick(() => stop.abort());
    expect(await Promise.all(calls.map(codeOf))).toEqual(Array(3).fill('ABORT_ERR'));
    expect(await codeOf(client.call('watch', 'never', { signal: stop.signal }))).toBe('ABORT_ERR');
    await until(() => client.stats().outgoingCalls === 0);
    expect([seen, served.stats().incomingCalls]).toEqual([[1, 'fired', 2, 'fired'], 0]);
    expect((await client.call('echo', Buffer.alloc(20_000))).length).toBe(20_000);
  });

  test('the handshake admits or refuses a peer', async () => {
    const handshake = async ({ peerHandshake, remoteAddress, refuse }) =>
      String(peerHandshake) === 'secret' ? `hello ${remoteAddress}` : refuse('Wrong word');
    const { server, client, served } = await lab.pair({ handshake, maxPeers: 1 }, { handshake: 'secret' });
    expect([client.peerHandshake, served.peerHandshake].map(String)).toEqual([`hello ${host}`, 'secret']);
    await expect(lab.connect(server)).rejects.toMatchObject({ code: 'ERR_RDMA_REJECTED', reason: 'Wrong word' });
    await expect(lab.connect(server, { handshake: 'secret' })).rejects.toThrow(/too many peers/);
    expect(server.peers.length).toBe(1);
  });

  test('a closing server finishes its calls and takes no others, until its signal', async () => {
    let finish;
    const slow = () => new Promise((resolve) => (finish = () => resolve(Buffer.alloc(300_000, 7))));
    const { server, client, served } = await lab.pair({ methods: { slow } });
    const other = await lab.connect(server);
    const [calling, hanging] = [client.call('slow'), codeOf(other.call('hang'))];
    await until(() => server.peers.every((peer) => peer.stats().incomingCalls === 1));
    const stop = new AbortController();
    const [closing, closed] = [server.close({ signal: stop.signal }), once(client, 'close')];
    expect(await codeOf(client.call('echo'))).toBe('ERR_RDMA_CLOSED');
    expect(await codeOf(lab.connect(server))).toBe('ECONNREFUSED');
    finish();
    expect((await calling).equals(Buffer.alloc(300_000, 7))).toBe(true);
    expect(await closed).toEqual([undefined]);
    expect([served.closed, other.closed]).toEqual([true, false]);
    stop.abort();
    await closing;
    expect(await hanging).toBe('ECONNRESET');
  });
};
