import { once } from 'node:events';
import { connect, isIP, type LookupFunction, type Socket } from 'node:net';
import {
  type DestinationOptions,
  familyFrom,
  hostFrom,
  lookUpHost,
  portFrom,
  remotePortFrom,
  type Resolver,
  type Search,
} from '../../cm';
import { clearTimeout, located, setTimeout } from '../../support';
import { socketError } from '../protocol';

export interface TcpDialing extends Search {
  timeout: number;
  signal: AbortSignal;
  allowHalfOpen?: boolean;
}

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

/** `node:net` takes only an address that is written out, where RDMA takes a name too. */
async function localAddressFrom(given: string | undefined, family: number): Promise<string | undefined> {
  if (given === undefined) return undefined;
  const [{ address }] = await lookUpHost('localAddress', given, 0, { family });
  return address;
}

/**
 * Reads the destination as RDMA does. The socket has a listener for errors, so that one before its new owner's cannot
 * end the process.
 */
export async function dialTcp(destination: DestinationOptions, dialing: TcpDialing): Promise<Socket> {
  const { resolver, attemptTimeout, timeout, signal, allowHalfOpen } = dialing;
  const host = hostFrom('host', destination.host ?? 'localhost');
  const port = remotePortFrom(destination.port);
  const family = familyFrom(destination.family);
  const localPort = portFrom('localPort', destination.localPort ?? 0);
  const localAddress = await localAddressFrom(destination.localAddress, isIP(host) || family);
  // node:net looks up only names, and the block list holds for addresses too.
  if (isIP(host)) await resolver?.(host);
  const search = { family, lookup: resolver && lookupOf(resolver), autoSelectFamilyAttemptTimeout: attemptTimeout };
  const socket = connect({ host, port, localAddress, localPort, allowHalfOpen, ...search }).on('error', () => {});
  const late = (): Error => socketError('ETIMEDOUT', `Connecting to ${host}:${port} timed out.`);
  const timer = setTimeout(() => socket.destroy(located(late(), { address: host, port })), timeout);
  try {
    await once(socket, 'connect', { signal });
    return socket;
  } catch (error) {
    socket.destroy();
    throw error;
  } finally {
    clearTimeout(timer);
  }
}
