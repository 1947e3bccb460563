import { once } from 'node:events';
import { type AddressInfo, connect, createServer } from 'node:net';
import { writeAll } from '../../net';
import { greet, receiveWire, runHandshake } from './greeting';
import { TcpChannel } from './tcp-channel';
import { addressOf, TcpWire } from './tcp-wire';
import type { Site, Target, Transport } from './types';

/** Further connections are closed at once. */
const MAX_HANDSHAKES = 1024;

async function dialWire(target: Target, signal: AbortSignal): Promise<TcpWire> {
  const socket = connect(target);
  try {
    await once(socket, 'connect', { signal });
    return new TcpWire(socket);
  } catch (error) {
    socket.on('error', () => {}).destroy();
    throw error;
  }
}

export const tcp: Transport = {
  name: 'tcp',

  dialLink: (target, _, signal) => dialWire(target, signal),

  async dialLane({ localAddress, remoteAddress }, opening, site) {
    const target = { host: remoteAddress.address, port: remoteAddress.port, localAddress: localAddress.address };
    const wire = await dialWire(target, site.signal);
    await greet(wire, opening, site.signal);
    return new TcpChannel(wire, site);
  },

  async listen(where, reception) {
    const closing = new AbortController();
    let handshakes = 0;
    const server = createServer((socket) => {
      if (handshakes >= MAX_HANDSHAKES) return void socket.destroy();
      handshakes++;
      const wire = new TcpWire(socket);
      const acceptLane = async (site: Site, welcome: Buffer): Promise<TcpChannel> => {
        await writeAll(wire, welcome);
        return new TcpChannel(wire, site);
      };
      const steps = (signal: AbortSignal): Promise<void> => receiveWire(wire, acceptLane, reception, signal);
      void runHandshake(reception, wire.remoteAddress, closing.signal, steps).then(() => handshakes--);
    });
    await once(server.listen({ ...where, backlog: MAX_HANDSHAKES }), 'listening');
    const { address, family, port } = server.address() as AddressInfo;
    // Such as having no descriptor left for a connection. It goes on listening.
    server.on('error', (error) => reception.onHandshakeError(error, addressOf()));
    return { address: addressOf(address, family, port), close: () => (closing.abort(), void server.close()) };
  },
};
