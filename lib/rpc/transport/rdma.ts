// Links are those of rdma-verbs/net, and lanes are plain connections of rdma_cm to the same port.
import { connect, type ConnectionOptions, type ConnectionRequest, type Listener } from '../../cm';
import { admit, dial, Handshakes, type PendingHandshake, settingsFrom } from '../../net';
import type { Domain } from '../memory';
import { decodeOpening, hasMagic, MAGIC, Refusal, violation } from '../protocol';
import { inTime, receiveWire } from './greeting';
import { RdmaChannel } from './rdma-channel';
import type { Reception, Site, Transport } from './types';

/** Further requests wait in the listener's backlog. */
const MAX_HANDSHAKES = 64;

function laneOptions({ domain, signal }: Site): ConnectionOptions {
  const { protectionDomain } = domain as Domain;
  // rxe uses up any smaller count on a lossy link. The rail's keep-alives end the wait.
  return { protectionDomain, signal, sendDepth: 128, receiveDepth: 1, maxSegments: 1, retryCount: 7 };
}

async function receiveRequest(
  request: ConnectionRequest,
  reception: Reception,
  handshake: PendingHandshake,
  isShared: boolean,
): Promise<void> {
  if (hasMagic(request.privateData)) {
    const acceptLane = async (site: Site): Promise<RdmaChannel> => {
      const signal = AbortSignal.any([site.signal, handshake.signal]);
      return RdmaChannel.over(await request.accept({ ...laneOptions(site), signal }), site);
    };
    const opening = decodeOpening(request.privateData);
    const refuse = (): void => request.reject();
    return reception.receive(
      { opening, deviceName: request.device.name, wire: undefined, acceptLane, refuse },
      handshake,
    );
  }
  const applicant = await admit(
    request,
    settingsFrom({ handshakeTimeout: reception.handshakeTimeout }),
    handshake,
    isShared,
  );
  if (!MAGIC.equals(applicant.peerHandshake)) {
    await applicant.refuse(Refusal.Protocol, 'This is a server of rdma-verbs/rpc.');
    throw violation('it is a plain socket');
  }
  await applicant.accept(MAGIC);
  await receiveWire(applicant.link, undefined, reception, handshake);
}

/** Gives the function that takes the requests of each of a server's listeners. */
export function serveRdma(
  reception: Reception,
  closing: AbortSignal,
): (listener: Listener, isShared: boolean) => Promise<void> {
  const handshakes = new Handshakes(MAX_HANDSHAKES, reception.origin, closing);
  return (listener, isShared) =>
    handshakes.serve(
      listener,
      (request, handshake) => inTime(reception, handshake, receiveRequest(request, reception, handshake, isShared)),
      (error, request) => reception.onHandshakeError(error, request.remoteAddress),
    );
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
