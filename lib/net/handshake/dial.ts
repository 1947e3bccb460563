// The client's side of the handshake.
import { connectThrough, type DestinationOptions, privateDataLimits, type Search } from '../../cm';
import { abortError, clearTimeout, located, now, onAbort, RdmaError, setTimeout } from '../../support';
import type { Device, FeatureName } from '../../verbs';
import { QUEUE_OPTIONS, VerbsLink } from '../link';
import {
  ACCEPTED,
  asRefusal,
  decodeHello,
  decodeRedirect,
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

export const DESTINATION_OPTIONS = [
  'host',
  'port',
  'family',
  'localAddress',
  'localPort',
  'gid',
  'serviceId',
  'pkey',
] as const;

/** Follows a dial. */
export interface Progress {
  /** Nothing has been sent yet, and throwing ends the dial. */
  onRoute(device: Device): void;
  onRequest?(): void;
  /** A server has accepted, refused or redirected it. */
  onAnswer?(): void;
  /** Once this has fired, waiting for that answer no longer keeps the process alive. */
  readonly unref?: AbortSignal;
}

/** A server's word that one of its workers is to be dialled. */
export class Redirect {
  constructor(
    readonly host: string | undefined,
    readonly port: number,
  ) {}
}

export interface Dialing {
  destination: DestinationOptions;
  settings: Settings;
  handshake: Buffer;
  channelHeader?: Buffer;
  signal: AbortSignal;
  search?: Search;
  progress?: Progress;
  /** Without it, whoever owns the port serves the client. */
  affinity?: number;
}

function refusalError(code: number, reason: string): RdmaError {
  const message = `The server refused the connection: ${quote(reason)}`;
  if (code === Refusal.Retry) return new RdmaError('EAGAIN', message, { reason });
  if (code === Refusal.Protocol || code === Refusal.Version) {
    return new RdmaError('ERR_RDMA_PROTOCOL', message, { reason });
  }
  if (code === Refusal.NoRoom) return Object.assign(socketError('ECONNREFUSED', message), { reason });
  if (code === Refusal.Busy) return asRefusal(Object.assign(socketError('ECONNREFUSED', message), { reason }));
  return asRefusal(new RdmaError('ERR_RDMA_REJECTED', message, { reason }));
}

/** Throws the rejection, unless it is a redirect that was allowed. */
function redirectOf(error: RdmaError, { progress, affinity }: Dialing): Redirect {
  if (error.code !== 'ERR_RDMA_REJECTED' || error.reason !== 'consumer') throw error;
  progress?.onAnswer?.();
  const port = affinity === undefined ? undefined : decodeRedirect(error.privateData ?? NOTHING);
  if (port === undefined) throw located(explainRejection(error), error);
  return new Redirect(error.address, port);
}

function explainRejection(error: RdmaError): Error {
  const refusal = decodeRefusal(error.privateData ?? NOTHING);
  if (refusal !== undefined) return refusalError(refusal.code, refusal.reason);
  const message =
    'The server refused the connection and gave no reason. Check that it listens on this address, and not only on another. Otherwise it is overloaded, closing, or not a server of rdma-verbs/net.';
  return socketError('ECONNREFUSED', message, error);
}

/** `onHello` hears whether the server that has accepted shares its port. */
export async function dialOnce(
  dialing: Dialing,
  deadline: number,
  onHello: (isShared: boolean) => void,
): Promise<Established | Redirect> {
  const { destination, settings, handshake, channelHeader = NOTHING, signal, progress, affinity } = dialing;
  const { windowBytes, typeOfService } = settings;
  const opening = Buffer.concat([channelHeader, handshake]);
  let link!: VerbsLink;
  let features!: FeatureName[];
  let request!: { bytes: Buffer; taken: number };

  const search = { ...dialing.search, unref: progress?.unref };
  const connection = await connectThrough(search, {
    ...destination,
    ...QUEUE_OPTIONS,
    typeOfService,
    signal,
    timeout: Math.max(deadline - now(), 1),
    async prepare(preparation) {
      const { device } = preparation.protectionDomain;
      progress?.onRoute(device);
      features = await featuresOf(device);
      link = new VerbsLink(preparation, windowBytes);
      const lengths = { channelHeaderLength: channelHeader.length, handshakeLength: handshake.length };
      request = encodeHello(
        { ...link.offer, ...lengths, features, opening, affinity },
        privateDataLimits(device).connect,
      );
    },
    privateData: () => (progress?.onRequest?.(), request.bytes),
  }).catch((error: RdmaError) => redirectOf(error, dialing));
  if (connection instanceof Redirect) return connection;
  progress?.onAnswer?.();

  link.start(connection);
  const expire = (): void => link.abort(socketError('ETIMEDOUT', 'The server did not finish the handshake in time.'));
  const timer = setTimeout(expire, Math.max(deadline - now(), 1));
  const stopListening = onAbort(signal, () => link.abort(abortError(signal)));
  try {
    if (signal.aborted) throw abortError(signal);
    const hello = decodeHello(connection.peerPrivateData);
    onHello(hello.affinity !== undefined);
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
    throw located(error, link.remoteAddress);
  } finally {
    clearTimeout(timer);
    stopListening();
  }
}
