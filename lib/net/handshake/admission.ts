// The server's side of the handshake.
import type { ConnectionRequest } from '../../cm';
import { clearTimeout, now, onAbort, setTimeout } from '../../support';
import { QUEUE_OPTIONS, VerbsLink } from '../link';
import {
  ACCEPTED,
  decodeHello,
  encodeHello,
  encodeRefusal,
  encodeText,
  encodeVerdict,
  type Hello,
  MAX_REASON_BYTES,
  Refusal,
  socketError,
  VERSION,
  versionOf,
} from '../protocol';
import { type Established, NOTHING, readExactly, until, writeAll } from './exchange';
import { featuresOf } from './features';
import type { Settings } from './options';

/** A client that has said all it has to say, and waits for the verdict. */
export interface Applicant extends Established {
  accept(handshake: Buffer, channelHeader?: Buffer): Promise<void>;
  /** Resolves once the link is down. */
  refuse(code: number, reason: string): Promise<void>;
}

/** Refuses a request before anything is allocated for it. */
export function turnDown(request: ConnectionRequest, code: number, reason: string): void {
  request.reject(encodeRefusal(code, reason, request.privateDataLimits.reject));
}

function helloOf(request: ConnectionRequest): Hello {
  try {
    return decodeHello(request.privateData);
  } catch (error) {
    const version = versionOf(request.privateData);
    if (version === VERSION) turnDown(request, Refusal.Protocol, (error as Error).message);
    else {
      const reason = `This server speaks version ${VERSION} of the socket protocol of rdma-verbs/net.`;
      turnDown(request, version === undefined ? Refusal.Protocol : Refusal.Version, reason);
    }
    throw error;
  }
}

/** Accepts the connection and reads the opening. Until the verdict is sent, the time limit and `signal` end it. */
export async function admit(request: ConnectionRequest, settings: Settings, signal: AbortSignal): Promise<Applicant> {
  const hello = helloOf(request);
  const deadline = now() + settings.handshakeTimeout;
  let link!: VerbsLink;
  let reply!: Buffer;
  const accepting = request.accept({
    ...QUEUE_OPTIONS,
    signal,
    timeout: settings.handshakeTimeout,
    async prepare(preparation) {
      const features = (await featuresOf(request.device)).filter((name) => hello.features.includes(name));
      link = new VerbsLink(preparation, settings.windowBytes);
      link.agree(hello, features);
      const fields = { ...link.offer, features, channelHeaderLength: 0, handshakeLength: 0, opening: NOTHING };
      reply = encodeHello(fields, request.privateDataLimits.accept).bytes;
    },
    privateData: () => reply,
  });
  const connection = await accepting.finally(() => request.reject());

  link.start(connection);
  const expire = (): void => link.abort(socketError('ETIMEDOUT', 'The handshake did not finish in time.'));
  const timer = setTimeout(expire, Math.max(deadline - now(), 1));
  const stopListening = onAbort(signal, () => link.abort());
  const release = (): void => (clearTimeout(timer), stopListening());
  void link.down.then(release);
  if (signal.aborted) link.abort();

  await until(link, () => link.heard);
  const rest = await readExactly(link, hello.channelHeaderLength + hello.handshakeLength - hello.opening.length);
  const opening = Buffer.concat([hello.opening, rest]);
  return {
    link,
    channelHeader: opening.subarray(0, hello.channelHeaderLength),
    peerHandshake: opening.subarray(hello.channelHeaderLength),
    accept: (handshake, header = NOTHING) => writeAll(link, encodeVerdict(ACCEPTED, header, handshake)).then(release),
    refuse(code, reason) {
      const verdict = encodeVerdict(code, NOTHING, encodeText(reason, MAX_REASON_BYTES));
      const close = (): Promise<void> => (link.close(), link.down);
      return writeAll(link, verdict).then(close, close);
    },
  };
}
