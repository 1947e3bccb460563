// The server's side of the handshake.
import type { ConnectionRequest } from '../../cm';
import { clearTimeout, now, onAbort, type RdmaError, setTimeout } from '../../support';
import { QUEUE_OPTIONS, VerbsLink } from '../link';
import {
  ACCEPTED,
  ANY_WORKER,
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
import type { PendingHandshake } from './handshakes';
import type { Settings } from './options';

/** The ways in which a host or a device runs out of something. */
const SHORTAGES = ['ERR_RDMA_MEMLOCK', 'ENOMEM', 'EMFILE', 'ENFILE', 'ENOSPC', 'EAGAIN'];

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

/** Tells a client that this side is short of something, and to try again if room could be made. */
function shortageRefusal(error: Error, request: ConnectionRequest, handshake: PendingHandshake): Buffer | undefined {
  const { code } = error as RdmaError;
  if (!SHORTAGES.includes(code)) return undefined;
  const reason = `The server has no room for another connection (${code}).`;
  return encodeRefusal(handshake.makeRoom() ? Refusal.Retry : Refusal.NoRoom, reason, request.privateDataLimits.reject);
}

/** Accepts the connection and reads the opening. Until the verdict is sent, the time limit or its signal can end it. */
export async function admit(
  request: ConnectionRequest,
  settings: Settings,
  handshake: PendingHandshake,
  isShared: boolean,
): Promise<Applicant> {
  const { signal } = handshake;
  const hello = helloOf(request);
  const deadline = now() + settings.handshakeTimeout;
  let refusal: Buffer | undefined;
  request.refusalFor = (error) => (refusal ??= shortageRefusal(error, request, handshake));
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
      const affinity = isShared ? ANY_WORKER : undefined;
      reply = encodeHello({ ...fields, affinity }, request.privateDataLimits.accept).bytes;
    },
    privateData: () => reply,
  });
  const connection = await accepting.catch((error: Error) => {
    request.reject(request.refusalFor(error));
    throw error;
  });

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
    accept: (answer, header = NOTHING) => writeAll(link, encodeVerdict(ACCEPTED, header, answer)).then(release),
    refuse(code, reason) {
      const verdict = encodeVerdict(code, NOTHING, encodeText(reason, MAX_REASON_BYTES));
      const close = (): Promise<void> => (link.close(), link.down);
      return writeAll(link, verdict).then(close, close);
    },
  };
}
