import type { Socket } from 'node:net';
import { dialTcp, Handshakes, writeAll } from '../../net';
import { MAX_DURATION } from '../../support';
import { greet, inTime, receiveWire } from './greeting';
import { TcpChannel } from './tcp-channel';
import { TcpWire } from './tcp-wire';
import type { Reception, Site, Transport } from './types';

/** Further clients wait until the application has judged one of these. */
const MAX_HANDSHAKES = 1024;

/** Gives the function that takes a server's new sockets. */
export function serveTcp(reception: Reception, closing: AbortSignal): (socket: Socket) => void {
  const handshakes = new Handshakes(MAX_HANDSHAKES, reception.origin, closing);
  return (socket) => {
    if (closing.aborted) return void socket.destroy();
    const wire = new TcpWire(socket);
    const acceptLane = async (site: Site, welcome: Buffer): Promise<TcpChannel> => {
      await writeAll(wire, welcome);
      return new TcpChannel(wire, site);
    };
    handshakes
      .start((handshake) => inTime(reception, handshake, receiveWire(wire, acceptLane, reception, handshake)))
      .catch((error: Error) => reception.onHandshakeError(error, wire.remoteAddress));
  };
}

export const tcp: Transport = {
  name: 'tcp',

  dialLink: async (target, { timeout, signal }) => new TcpWire(await dialTcp(target, { timeout, signal })),

  async dialLane({ localAddress, remoteAddress }, opening, site) {
    const target = { host: remoteAddress.address, port: remoteAddress.port, localAddress: localAddress.address };
    // The site's signal has the time limit.
    const wire = new TcpWire(await dialTcp(target, { timeout: MAX_DURATION, signal: site.signal }));
    await greet(wire, opening, site.signal);
    return new TcpChannel(wire, site);
  },
};
