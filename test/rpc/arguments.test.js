// Runs in: unit
// What rpc says to a wrong argument, and how it reads one as people type it.
const rpc = require('rdma-verbs/rpc');
const { codeOf, useRpc } = require('./peers');

const host = '127.0.0.1';
const lab = useRpc({ host, transport: 'tcp' });

test('wrong arguments reject, and say what was expected', async () => {
  const { server, client } = await lab.pair();
  const [memory, token] = [await lab.zeros(10), { id: 1, length: 10 }];
  const { port } = server.address();
  const wrong = [
    [() => rpc.allocate(0), /length/],
    [() => rpc.register(Buffer.alloc(8)), /SharedArrayBuffer/],
    [() => rpc.mapFile(__dirname), /regular file/],
    [() => rpc.mapFile(__filename, { end: 1e9 }), /end/],
    [() => rpc.registerDmabuf({ fd: -1, length: 1 }), /fd/],
    [() => rpc.listen({ transport: 'udp' }), /'rdma', 'tcp'/],
    [() => rpc.listen({ methods: { one: 1 } }), /methods.one/],
    [() => rpc.connect({ port, hosts: [] }), /hosts/],
    [() => rpc.connect({ port, host, hosts: [host] }), /left out/],
    [() => rpc.connect({ host }), /port/],
    [() => rpc.connect({ port, lane: 2 }), /each option/],
    [() => client.call(1), /name/],
    [() => client.call('x'.repeat(256)), /255 bytes/],
    [() => client.call('echo', () => {}), /a value that can travel/],
    [() => client.call('echo', 1, { timeout: -1 }), /timeout/],
    [() => client.call('echo', 1, { input: [1] }), /async iterable/],
    [() => client.stream('each', [], { key: 'a' }).next(), /each option/],
    [async () => rpc.connectPool({ servers: [] }), /length of servers/],
    [async () => rpc.connectPool({ servers: [host] }), /port/],
    [() => lab.pool([server]).call('echo', 1, { key: 1 }), /key/],
    [() => client.lend(memory, {}), /read: true/],
    [() => client.lend(memory.buffer, { read: true }), /allocate/],
    [() => client.read('text', token), /a Buffer, a typed array/],
    [() => client.read(token, { ranges: [{ local: memory }] }), /ranges\[0\].offset/],
    [() => client.read(token, { ranges: [], blockBytes: 1 }), /each option/],
    [() => client.read(memory, token, { onProgress: 1 }), /onProgress/],
    [() => client.release(), /token/],
    [async () => client.call('echo', [await rpc.registerDmabuf({ fd: 0, length: 1 })]), /argument\[0\].*dma-buf/],
    [() => client.lend(memory.slice(1, 1), { read: true }), /empty/],
    [() => client.read(memory, 'token'), /token/],
    [() => client.read(memory, token, { blockBytes: 1 }), /localBlocks/],
    [() => client.read(memory, token, { blockBytes: 1, localBlocks: [0.5], remoteBlocks: [0] }), /localBlocks\[0\]/],
    [async () => client.lend(await rpc.registerDmabuf({ fd: 0, length: 1 }), { read: true }), /TCP cannot/],
  ];
  for (const [action, message] of wrong) await expect(action()).rejects.toThrow(message);
  expect(await codeOf(lab.connect(server, { signal: AbortSignal.abort() }))).toBe('ABORT_ERR');
  const typed = await lab.connect(server, { transport: ' TCP ', host: ` ${host} `, port: ` 0x${port.toString(16)} ` });
  expect(await typed.call('echo', 1)).toBe(1);
});
