import { once } from 'node:events';
import { connect, isIP, type LookupFunction } from 'node:net';
import { ipDestinationFrom, lookUpHost, portFrom, type Resolver } from '../../cm';
import { ignore } from '../../support';
import { TcpLink } from '../link';
import type { Dialing } from './dial-rdma';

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

/** Reads the destination as RDMA does. */
export async function dialTcp({ destination, search = {}, signal, allowHalfOpen }: Dialing): Promise<TcpLink> {
  const { resolver, attemptTimeout } = search;
  const { host, port, family, localAddress: localHost } = ipDestinationFrom(destination);
  const localPort = portFrom('localPort', destination.localPort ?? 0);
  // node:net takes only a local address that is written out, where RDMA takes a name too.
  const sources =
    localHost === undefined ? [] : await lookUpHost('localAddress', localHost, 0, { family: isIP(host) || family });
  const localAddress = sources.at(0)?.address;
  // node:net looks up only names, and the block list holds for addresses too.
  if (isIP(host)) await resolver?.(host);
  const lookup = { family, lookup: resolver && lookupOf(resolver), autoSelectFamilyAttemptTimeout: attemptTimeout };
  const socket = connect({ host, port, localAddress, localPort, allowHalfOpen, noDelay: true, ...lookup });
  try {
    await once(socket.on('error', ignore), 'connect', { signal });
    return new TcpLink(socket);
  } catch (error) {
    socket.destroy();
    throw error;
  }
}
