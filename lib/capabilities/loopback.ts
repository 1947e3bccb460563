import { randomBytes } from 'node:crypto';
import { addressesOf, connect, listen } from '../cm';
import { RdmaError } from '../support';
import type { ProtectionDomain, QueueOptions, QueuePair } from '../verbs';

export type Pair = [initiator: QueuePair, target: QueuePair];

/** Anyone on the network can reach the listener, so only a request that knows this is ours. */
const TOKEN_BYTES = 16;

export async function connectByAddress(
  domain: ProtectionDomain,
  targetOptions: QueueOptions,
  signal?: AbortSignal,
  initiatorOptions: QueueOptions = {},
): Promise<Pair> {
  const [host] = addressesOf(domain.device);
  if (host === undefined) {
    throw new RdmaError(
      'ERR_RDMA_NO_ROUTE',
      `${domain.device.name} has no IP address to connect to itself by. Give its interface one.`,
    );
  }
  const token = randomBytes(TOKEN_BYTES);
  const listener = await listen({ host });
  const accept = async (): Promise<QueuePair> => {
    for await (const request of listener) {
      if (token.equals(request.privateData.subarray(0, TOKEN_BYTES))) {
        return (await request.accept({ ...targetOptions, protectionDomain: domain, signal })).queuePair;
      }
      request.reject();
    }
    throw new Error('The listener was closed');
  };
  try {
    const { port } = listener.address();
    const connecting = connect({
      ...initiatorOptions,
      host,
      port,
      localAddress: host,
      privateData: token,
      protectionDomain: domain,
      signal,
    });
    const [{ queuePair }, target] = await Promise.all([connecting, accept()]);
    return [queuePair, target];
  } finally {
    listener.close();
  }
}

/** Two reliable queue pairs of one domain, connected to each other. Closing the domain closes everything. */
export async function connectLoopback(
  domain: ProtectionDomain,
  targetOptions: QueueOptions = {},
  signal?: AbortSignal,
  initiatorOptions: QueueOptions = {},
): Promise<Pair> {
  if (domain.device.transport === 'iwarp') return connectByAddress(domain, targetOptions, signal, initiatorOptions);
  const [initiator, target] = [domain.createQueuePair(initiatorOptions), domain.createQueuePair(targetOptions)];
  initiator.connect(target.endpoint);
  target.connect(initiator.endpoint);
  return [initiator, target];
}
