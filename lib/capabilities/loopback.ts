import { randomBytes } from 'node:crypto';
import { connect, listen } from '../cm';
import { assess, type ProtectionDomain, type QueueOptions, type QueuePair } from '../verbs';

export type Pair = [initiator: QueuePair, target: QueuePair];

/** Anyone on the network can reach the listener, so only a request that knows this is ours. */
const TOKEN_BYTES = 16;

export async function connectByAddress(
  domain: ProtectionDomain,
  targetOptions: QueueOptions,
  signal?: AbortSignal,
  initiatorOptions: QueueOptions = {},
): Promise<Pair> {
  const { addresses, problem } = assess(domain.device);
  if (problem !== undefined) throw problem;
  const [host] = addresses;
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
