// Links are those of rdma-verbs/net, and lanes are plain connections of rdma_cm to the same port.
import { connect, type ConnectionOptions, type ConnectionRequest, type Listener } from '../../cm';
import { admit, dial, settingsFrom } from '../../net';
import type { Domain } from '../memory';
import { decodeOpening, hasMagic, MAGIC, Refusal, violation } from '../protocol';
import { receiveWire, runHandshake } from './greeting';
import { RdmaChannel } from './rdma-channel';
import type { Reception, Site, Transport } from './types';

/** Further requests wait in the listener's backlog. */
const MAX_HANDSHAKES = 64;

function laneOptions({ domain, signal }: Site): ConnectionOptions {
  const { protectionDomain } = domain as Domain;
  // rxe uses up any smaller count on a lossy link. The rail's keep-alives end the wait.
  return { protectionDomain, signal, sendDepth: 128, receiveDepth: 1, maxSegments: 1, retryCount: 7 };
}

async function receiveRequest(request: ConnectionRequest, reception: Reception, signal: AbortSignal): Promise<void> {
  if (hasMagic(request.privateData)) {
    const acceptLane = async (site: Site): Promise<RdmaChannel> =>
      RdmaChannel.over(await request.accept(laneOptions(site)), site);
    const opening = decodeOpening(request.privateData);
    const refuse = (): void => request.reject();
    return reception.receive({ opening, deviceName: request.device.name, wire: undefined, acceptLane, refuse }, signal);
  }
  const applicant = await admit(request, settingsFrom({ handshakeTimeout: reception.handshakeTimeout }), signal);
  if (!MAGIC.equals(applicant.peerHandshake)) {
    await applicant.refuse(Refusal.Protocol, 'This is a server of rdma-verbs/rpc.');
    throw violation('it is a plain socket');
  }
  await applicant.accept(MAGIC);
  await receiveWire(applicant.link, undefined, reception, signal);
}

export async function serveRdma(listener: Listener, reception: Reception, closing: AbortSignal): Promise<void> {
  const requests = listener[Symbol.asyncIterator]();
  const takeTurns = async (): Promise<void> => {
    for await (const request of requests) {
      await runHandshake(reception, request.remoteAddress, closing, (signal) =>
        receiveRequest(request, reception, signal),
      );
      request.reject();
    }
  };
  await Promise.all(Array.from({ length: MAX_HANDSHAKES }, takeTurns));
}

export const rdma: Transport = {
  name: 'rdma',

  async dialLink(destination, { timeout, ...dialing }) {
    const settings = settingsFrom({ handshakeTimeout: timeout });
    const { link, peerHandshake } = await dial({ destination, settings, handshake: MAGIC, ...dialing });
    if (MAGIC.equals(peerHandshake)) return link;
    link.abort();
    throw violation('it is a server of plain sockets');
  },

  async dialLane({ localAddress, remoteAddress }, privateData, site) {
    const where = { host: remoteAddress.address, port: remoteAddress.port, localAddress: localAddress.address };
    return RdmaChannel.over(await connect({ ...where, ...laneOptions(site), privateData }), site);
  },
};
