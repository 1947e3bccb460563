// The client's side of the handshake.
import { connect, type DestinationOptions, privateDataLimits } from '../../cm';
import { abortError, clearTimeout, now, onAbort, RdmaError, setTimeout } from '../../support';
import type { FeatureName } from '../../verbs';
import { QUEUE_OPTIONS, VerbsLink } from '../link';
import {
  ACCEPTED,
  decodeHello,
  decodeRefusal,
  decodeVerdict,
  encodeHello,
  quote,
  Refusal,
  socketError,
  VERDICT_BYTES,
} from '../protocol';
import { type Established, NOTHING, readExactly, writeAll } from './exchange';
import { featuresOf } from './features';
import type { Settings } from './options';

export const DESTINATION_OPTIONS = ['host', 'port', 'localAddress', 'localPort', 'gid', 'serviceId', 'pkey'] as const;

export interface Dialing {
  destination: DestinationOptions;
  settings: Settings;
  handshake: Buffer;
  channelHeader?: Buffer;
  signal: AbortSignal;
}

function refusalError(code: number, reason: string): RdmaError {
  const message = `The server refused the connection: ${quote(reason)}`;
  if (code === Refusal.Busy) return socketError('ECONNREFUSED', message);
  if (code === Refusal.Retry) return new RdmaError('EAGAIN', message, { reason });
  const mismatch = code === Refusal.Protocol || code === Refusal.Version;
  return new RdmaError(mismatch ? 'ERR_RDMA_PROTOCOL' : 'ERR_RDMA_REJECTED', message, { reason });
}

function explainRejection(error: RdmaError): Error {
  if (error.code !== 'ERR_RDMA_REJECTED' || error.reason !== 'consumer') return error;
  const refusal = decodeRefusal(error.privateData ?? NOTHING);
  if (refusal !== undefined) return refusalError(refusal.code, refusal.reason);
  const message =
    'The server refused the connection and gave no reason. Check that it listens on this address, and not only on another. Otherwise it is overloaded, closing, out of lockable memory, or not a server of rdma-verbs/net.';
  return socketError('ECONNREFUSED', message, error);
}

export async function dial(dialing: Dialing): Promise<Established> {
  const { destination, settings, handshake, channelHeader = NOTHING, signal } = dialing;
  const { windowBytes, typeOfService, handshakeTimeout } = settings;
  const opening = Buffer.concat([channelHeader, handshake]);
  const deadline = now() + handshakeTimeout;
  let link!: VerbsLink;
  let features!: FeatureName[];
  let request!: { bytes: Buffer; taken: number };

  const connection = await connect({
    ...destination,
    ...QUEUE_OPTIONS,
    typeOfService,
    signal,
    timeout: handshakeTimeout,
    async prepare(preparation) {
      const { device } = preparation.protectionDomain;
      features = await featuresOf(device);
      link = new VerbsLink(preparation, windowBytes);
      const lengths = { channelHeaderLength: channelHeader.length, handshakeLength: handshake.length };
      request = encodeHello({ ...link.offer, ...lengths, features, opening }, privateDataLimits(device).connect);
    },
    privateData: () => request.bytes,
  }).catch((error: RdmaError) => Promise.reject(explainRejection(error)));

  link.start(connection);
  const expire = (): void => link.abort(socketError('ETIMEDOUT', 'The server did not finish the handshake in time.'));
  const timer = setTimeout(expire, Math.max(deadline - now(), 1));
  const stopListening = onAbort(signal, () => link.abort(abortError(signal)));
  try {
    if (signal.aborted) throw abortError(signal);
    const hello = decodeHello(connection.peerPrivateData);
    link.agree(
      hello,
      features.filter((name) => hello.features.includes(name)),
    );
    if (request.taken === opening.length) link.greet();
    else await writeAll(link, opening.subarray(request.taken));

    const verdict = decodeVerdict(await readExactly(link, VERDICT_BYTES));
    const peerHeader = await readExactly(link, verdict.channelHeaderLength);
    const body = await readExactly(link, verdict.bodyLength);
    if (verdict.code !== ACCEPTED) throw refusalError(verdict.code, body.toString());
    return { link, peerHandshake: body, channelHeader: peerHeader };
  } catch (error) {
    link.abort(error as Error);
    throw error;
  } finally {
    clearTimeout(timer);
    stopListening();
  }
}
