// Moves checked bytes through each layer above the verbs, from a device's address to itself.
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { buffer } from 'node:stream/consumers';
import { connectByAddress } from '../../capabilities';
import { readCounters } from '../../fabric';
import { connect, connectGroup, createServer, type Socket } from '../../net';
import { RdmaError } from '../../support';
import { addressesOf, type Device } from '../../verbs';

/** Says what it did. Once `signal` is aborted it closes what it has opened. */
type Layer = (device: Device, signal: AbortSignal) => Promise<string>;

const MESSAGE_BYTES = 100_003;
/** Several times a socket's window. */
const STREAM_BYTES = 500_003;
const CHANNELS = 2;

function check(received: Buffer, sent: Buffer): void {
  if (received.equals(sent)) return;
  const first = sent.findIndex((byte, index) => byte !== received[index]);
  const message = `${received.length} of ${sent.length} bytes came back, and they differ from byte ${first} on.`;
  throw new RdmaError('ERR_RDMA_PROTOCOL', message);
}

async function echo(socket: Socket): Promise<void> {
  const sent = randomBytes(STREAM_BYTES);
  check(await buffer(socket.end(sent)), sent);
}

async function echoServer(device: Device, signal: AbortSignal): Promise<{ host: string; port: number }> {
  const [host] = addressesOf(device);
  const serve = (socket: Socket): void => {
    signal.addEventListener('abort', () => socket.destroy());
    if (socket.remoteAddress !== host) socket.destroy();
    socket.on('error', () => {}).pipe(socket);
  };
  const server = createServer(serve).on('group', (group) => group.channels.forEach(serve));
  signal.addEventListener('abort', () => server.close());
  await once(server.listen({ host, port: 0 }), 'listening', { signal });
  return { host, port: (server.address() as { port: number }).port };
}

export const LAYERS: Record<string, Layer> = {
  async connection(device, signal) {
    const domain = device.createProtectionDomain();
    signal.addEventListener('abort', () => domain.close());
    const [client, server] = await connectByAddress(domain, {}, signal);
    const sent = randomBytes(MESSAGE_BYTES);
    const [there, back] = [{ remoteRead: true }, { remoteWrite: true }].map((access) =>
      domain.allocate(MESSAGE_BYTES, access),
    );
    await Promise.all([server.receive(there), client.send(domain.register(sent))]);
    await client.read(back, there.remote());
    check(back.buffer, sent);
    return `${MESSAGE_BYTES} bytes were sent and read back.`;
  },
  async socket(device, signal) {
    await echo(connect({ ...(await echoServer(device, signal)), signal }));
    return `${STREAM_BYTES} bytes were echoed.`;
  },
  async group(device, signal) {
    const group = await connectGroup({ ...(await echoServer(device, signal)), channels: CHANNELS, signal });
    await Promise.all(group.channels.map(echo));
    return `${STREAM_BYTES} bytes were echoed on each of ${CHANNELS} channels.`;
  },
  async counters(device) {
    // A container may have the device without its files in sysfs.
    const { raw } = await readCounters({ device }).catch((error: RdmaError) =>
      error.code === 'ERR_RDMA_NO_DEVICE' ? { raw: {} } : Promise.reject(error),
    );
    return `It has these counters: ${Object.keys(raw).join(', ') || 'none'}.`;
  },
};
