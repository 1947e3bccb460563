import { once } from 'node:events';
import { connect, isIP, type LookupFunction, type Socket } from 'node:net';
import { ipDestinationFrom, lookUpHost, portFrom, type Resolver } from '../../cm';
import { ignore } from '../../support';
import { TcpLink } from '../link';
import { isMeetingRefusal, setupError } from '../meeting';
import type { Dialing } from './dial-rdma';
import { asFinal } from './refusals';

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
export async function connectTcp({ destination, search = {}, signal, allowHalfOpen }: Dialing): Promise<Socket> {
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
    return socket;
  } catch (error) {
    socket.destroy();
    throw error;
  }
}

/** Connects by plain TCP. */
export async function dialTcp(dialing: Dialing): Promise<TcpLink> {
  const socket = await connectTcp(dialing);
  // A set-up port answers a stranger with a refusal, which must not pass for the application's bytes.
  socket.once('data', (chunk: Buffer) => {
    const problem = "The server has setup: 'tcp', and takes no plain TCP on this port.";
    if (isMeetingRefusal(chunk)) socket.destroy(asFinal(setupError(problem)));
  });
  return new TcpLink(socket);
}
