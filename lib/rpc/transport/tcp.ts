import type { Socket } from 'node:net';
import { dialTcp, writeAll } from '../../net';
import { MAX_DURATION } from '../../support';
import { greet, receiveWire, runHandshake } from './greeting';
import { TcpChannel } from './tcp-channel';
import { TcpWire } from './tcp-wire';
import type { Reception, Site, Transport } from './types';

/** Further connections are closed at once. */
const MAX_HANDSHAKES = 1024;

/** Gives the function that takes a server's new sockets. */
export function serveTcp(reception: Reception, closing: AbortSignal): (socket: Socket) => void {
  let handshakes = 0;
  return (socket) => {
    if (handshakes >= MAX_HANDSHAKES) return void socket.destroy();
    handshakes++;
    const wire = new TcpWire(socket);
    const acceptLane = async (site: Site, welcome: Buffer): Promise<TcpChannel> => {
      await writeAll(wire, welcome);
      return new TcpChannel(wire, site);
    };
    const steps = (signal: AbortSignal): Promise<void> => receiveWire(wire, acceptLane, reception, signal);
    void runHandshake(reception, wire.remoteAddress, closing, steps).then(() => handshakes--);
  };
}

export const tcp: Transport = {
  name: 'tcp',

  dialLink: async (target, { timeout, signal }) => new TcpWire(await dialTcp(target, timeout, signal)),

  async dialLane({ localAddress, remoteAddress }, opening, site) {
    const target = { host: remoteAddress.address, port: remoteAddress.port, localAddress: localAddress.address };
    // The site's signal has the time limit.
    const wire = new TcpWire(await dialTcp(target, MAX_DURATION, site.signal));
    await greet(wire, opening, site.signal);
    return new TcpChannel(wire, site);
  },
};
