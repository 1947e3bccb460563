const { once } = require('node:events');
const { codeOf, until } = require('../peers');

module.exports = (lab, { host }) => {
  test('either side calls the other', async () => {
    const methods = { back: (value, { peer }) => peer.call('twice', value) };
    const { client } = await lab.pair({ methods }, { methods: { twice: async (number) => 2 * number } });
    expect(await client.call('back', 21)).toBe(42);
  });

  test('a failure reaches the caller without a stack, and the peer goes on', async () => {
    const methods = {
      throws() {
        throw Object.assign(new Error('No such block'), {
          code: 'ENOENT',
          details: new Map([[1n, 2]]),
          path: '/secret',
        });
      },
      rejects: () => Promise.reject('text'),
      oddDetails: () => Promise.reject(Object.assign(new Error('Odd'), { details: { retry() {} } })),
      unsendable: () => ({ list: [Symbol()] }),
      long: () => Buffer.alloc(2000),
    };
    const { client } = await lab.pair({ methods, maxMessageBytes: 4096 }, { maxMessageBytes: 1024 });
    const error = await client.call('throws').catch((error) => error);
    expect(error).toMatchObject({ code: 'ERR_RDMA_REMOTE', message: 'No such block', remoteCode: 'ENOENT' });
    expect([error.details, error.path, error.notRun]).toEqual([new Map([[1n, 2]]), undefined, undefined]);
    expect(error.stack).not.toContain('throws');
    await expect(client.call('oddDetails')).rejects.toThrow(/^Odd .*details\.retry/);
    await expect(client.call('rejects')).rejects.toMatchObject({ code: 'ERR_RDMA_REMOTE', message: 'text' });
    await expect(client.call('unsendable')).rejects.toThrow('result.list[0]');
    for (const name of ['missing', 'toString', 'constructor', '__proto__', '']) {
      await expect(client.call(name)).rejects.toMatchObject({ code: 'ERR_RDMA_NO_METHOD', notRun: true });
    }
    await expect(client.call('long')).rejects.toMatchObject({ code: 'ERR_RDMA_LIMIT', limit: 1024 });
    await expect(client.call('echo', Buffer.alloc(4097))).rejects.toMatchObject({
      code: 'ERR_RDMA_LIMIT',
      limit: 4096,
      notRun: true,
    });
    expect(await client.call('echo', 1)).toBe(1);
  });

  test("calls past the peer's limit wait their turn", async () => {
    let [running, most] = [0, 0];
    async function count(number) {
      most = Math.max(most, ++running);
      await new Promise(setImmediate);
      running--;
      return number;
    }
    const { client } = await lab.pair({ methods: { count }, maxCalls: 50 });
    const numbers = Array.from({ length: 400 }, (_, index) => index);
    expect(await Promise.all(numbers.map((number) => client.call('count', number)))).toEqual(numbers);
    expect(most).toBe(50);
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
    expect(await Promise.all(calls.map((call) => call.catch(({ notRun }) => notRun)))).toEqual([undefined, true, true]);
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
};
