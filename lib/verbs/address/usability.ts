// The one judgement of what is usable, behind openDevice, isAvailable, doctor and localhost.
import { RdmaError } from '../../support';
import type { OpenDevice } from '../device';
import { isLinkLocal } from './gid';
import { addressesOf } from './interfaces';
import { interfaceOf, type Port, portDownError } from './port';

/** Lower is better. */
export const enum Standing {
  Good,
  /** It has no address that reaches beyond its link, or none of this network namespace. */
  Limited,
  DatagramsOnly,
  Unusable,
}

export interface Assessment {
  standing: Standing;
  /** What `connect` and `listen` can use. */
  addresses: string[];
  /** Why it is unusable, or else why it has no addresses. */
  problem?: RdmaError;
}

function addressAdvice(port: Port): string {
  if (port.linkLayer === 'infiniband') {
    return 'Its IPoIB interface (module ib_ipoib) must be up, with an address, in this network namespace. Until then, connect by gid and serviceId, or by endpoint.';
  }
  if (
    port.gids.some(({ gid, type, networkInterface }) => type !== 'infiniband' && !isLinkLocal(gid) && !networkInterface)
  ) {
    return "Its addresses belong to another network namespace. Give the container the host's network, or an interface on this card.";
  }
  const name = interfaceOf(port);
  return name === undefined
    ? 'Its interface must have one, and be in this network namespace.'
    : `As root, run \`ip address add ADDRESS/PREFIX dev ${name}\`.`;
}

export function assess(device: OpenDevice & { readonly ports: readonly Port[] }): Assessment {
  const { name, transport, ports } = device;
  const without = (standing: Standing, problem: RdmaError): Assessment => ({ standing, addresses: [], problem });
  const active = ports.filter(({ state }) => state === 'active');
  if (active.length === 0) return without(Standing.Unusable, portDownError(name, ports[0]));

  const port = active.find(({ gids }) => gids.length > 0);
  if (port === undefined) {
    const message = `Port ${active[0].number} of ${name} is active, but has no GID to send from. RoCE is turned off on it, or it is a representor in switchdev mode. Turn RoCE on, or use a virtual function.`;
    return without(Standing.Unusable, new RdmaError('ERR_RDMA_PORT_DOWN', message, { reason: 'noGid' }));
  }
  if (transport === 'other' && !device.support.mayHave('send')) {
    const message = `${name} has only datagrams. Connections and sockets cannot work on it: use queue pairs of type ud, or TCP.`;
    return without(Standing.DatagramsOnly, new RdmaError('ERR_RDMA_UNSUPPORTED', message, { feature: 'send' }));
  }

  const addresses = addressesOf(device, ports);
  const byLid = port.linkLayer === 'infiniband';
  if (addresses.length > 0) {
    return { standing: byLid || !isLinkLocal(addresses[0]) ? Standing.Good : Standing.Limited, addresses };
  }
  const message = `${name} has no IP address. ${addressAdvice(port)}`;
  // Queue pairs can still connect by endpoint with RoCE v1, or from another namespace's address.
  const byGid = transport !== 'iwarp' && port.gids.some(({ gid, type }) => type === 'roceV1' || !isLinkLocal(gid));
  const standing = byLid ? Standing.Good : byGid ? Standing.Limited : Standing.Unusable;
  const code = standing === Standing.Unusable ? 'ERR_RDMA_PORT_DOWN' : 'ERR_RDMA_NO_ROUTE';
  return without(standing, new RdmaError(code, message, { reason: 'noAddress' }));
}
