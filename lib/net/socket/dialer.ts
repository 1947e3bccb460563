import { isIP, type LookupFunction } from 'node:net';
import { hostFrom, portFrom, type Resolver } from '../../cm';
import { located } from '../../support';
import { DESTINATION_OPTIONS, dial, type Established, handshakeFrom, NOTHING, pick, type Settings } from '../handshake';
import { TcpLink } from '../link';
import { ANY_WORKER } from '../protocol';
import { choiceFrom, dialBy, dialTcp, requireRdma, type Ways } from '../transport';
import type { ConnectOptions } from './connect-options';
import { resolverFrom } from './lookup';

/** So that both transports go to the same addresses. */
function lookupOf(resolver: Resolver): LookupFunction {
  return (host, { all }, callback) =>
    resolver(host).then(
      (found) => {
        const entries = found.map((address) => ({ address, family: isIP(address) }));
        callback(null, all ? entries : found[0], entries[0].family);
      },
      (error) => callback(error, []),
    );
}

/** Checks the options, and gives the function that connects with them. */
export function dialerFrom(options: ConnectOptions, settings: Settings): (signal: AbortSignal) => Promise<Established> {
  const choice = choiceFrom(options);
  const resolver = resolverFrom(options);
  const handshake = handshakeFrom(options.handshake);
  requireRdma(choice.transport, pick(options, ['handshake', 'gid', 'serviceId', 'pkey']));
  const { host, localAddress, localPort, autoSelectFamilyAttemptTimeout } = options;
  const port = portFrom('port', options.port ?? 0);
  const destination = pick({ ...options, port: choice.rdmaPort ?? options.port }, DESTINATION_OPTIONS);

  const ways: Ways<Established> = {
    rdma: (signal, progress) =>
      dial({ destination, settings, handshake, signal, resolver, progress, affinity: ANY_WORKER }),
    async tcp(signal) {
      const where = {
        host: hostFrom('host', host ?? 'localhost'),
        port,
        localAddress: localAddress && hostFrom('localAddress', localAddress),
        localPort: portFrom('localPort', localPort ?? 0),
      };
      // node:net looks up only names, and the block list holds for addresses too.
      if (isIP(where.host)) await resolver?.(where.host);
      const how = { allowHalfOpen: true, lookup: resolver && lookupOf(resolver), autoSelectFamilyAttemptTimeout };
      const socket = await dialTcp({ ...where, ...how }, settings.handshakeTimeout, signal);
      return { link: new TcpLink(socket), peerHandshake: NOTHING, channelHeader: NOTHING };
    },
    discard: ({ link }) => link.close(),
  };
  return (signal) =>
    dialBy(choice, { host, port, localAddress }, ways, signal).catch((error: Error) =>
      Promise.reject(located(error, { address: host ?? options.gid ?? 'localhost', port })),
    );
}
