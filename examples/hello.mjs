import { openDevice } from 'rdma-verbs';

const device = openDevice();
const domain = device.createProtectionDomain();
const [a, b] = [domain.createQueuePair(), domain.createQueuePair()];
a.connect(b.endpoint);
b.connect(a.endpoint);

const source = domain.allocate(4096);
const target = domain.allocate(4096, { remoteWrite: true });
const length = source.buffer.write('Hello, RDMA');

await a.write(source.slice(0, length), target.remote());
console.log(target.buffer.toString('utf8', 0, length)); // Hello, RDMA
device.close();
