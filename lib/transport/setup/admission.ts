// The server's side of the socket protocol's handshake.
import { ignore, NO_BYTES, type RdmaError } from '../../support';
import { type CarrierRequest, readExactly, until, VERBS_LINK_OPTIONS, VerbsLink, writeAll } from '../link';
import type { Meeting } from '../meeting';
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
  RefusalCode,
  VERSION,
  versionOf,
} from '../protocol';
import type { Established } from './dial-rdma';
import { featuresOf } from './features';
import type { PendingHandshake } from './handshakes';
import type { Refusal } from './refusals';

/** The ways in which a host or a device runs out of something. */
const SHORTAGES = ['ERR_RDMA_MEMLOCK', 'ENOMEM', 'EMFILE', 'ENFILE', 'ENOSPC', 'EAGAIN'];

/** A client that has said all it has to say, and waits for the verdict. */
export interface Applicant extends Established {
  /** Present if that is how it came. */
  meeting: Meeting | undefined;
  accept(reply: Buffer, channelHeader?: Buffer): Promise<void>;
  /** Resolves once the link is down. */
  refuse(code: number, reason: string): Promise<void>;
}

function privateDataOf({ code, reason }: Refusal, request: CarrierRequest): Buffer {
  return encodeRefusal(code, reason, request.privateDataLimits.reject);
}

/** Refuses a request before anything is allocated for it. */
export function turnDown(request: CarrierRequest, refusal: Refusal): void {
  request.reject(privateDataOf(refusal, request));
}

function helloOf(request: CarrierRequest): Hello {
  try {
    return decodeHello(request.privateData);
  } catch (error) {
    const version = versionOf(request.privateData);
    const code = version === undefined || version === VERSION ? RefusalCode.Protocol : RefusalCode.Version;
    const otherProtocol = `This server speaks version ${VERSION} of the socket protocol of rdma-verbs/net.`;
    turnDown(request, { code, reason: version === VERSION ? (error as Error).message : otherProtocol });
    throw error;
  }
}

/** Tells a client that this side is short of something, and to try again if room could be made. */
function shortageRefusal(error: Error, request: CarrierRequest, handshake: PendingHandshake): Buffer | undefined {
  const { code: cause } = error as RdmaError;
  if (!SHORTAGES.includes(cause)) return undefined;
  const code = handshake.endOldestIdle() ? RefusalCode.Retry : RefusalCode.NoRoom;
  return privateDataOf({ code, reason: `The server has no room for another connection (${cause}).` }, request);
}

/** Accepts the connection and reads the opening. `isShared` tells the client that other workers have the same port. */
export async function admit(
  request: CarrierRequest,
  handshake: PendingHandshake,
  { windowBytes, isShared, meeting }: { windowBytes?: number; isShared: boolean; meeting?: Meeting },
): Promise<Applicant> {
  const hello = helloOf(request);
  let refusal: Buffer | undefined;
  request.refusalFor = (error) => (refusal ??= shortageRefusal(error, request, handshake));
  let link!: VerbsLink;
  let ownHello!: Buffer;
  const accepting = request.accept({
    ...VERBS_LINK_OPTIONS,
    signal: handshake.signal,
    timeout: 0,
    async prepare(preparation) {
      const features = (await featuresOf(request.device)).filter((name) => hello.features.includes(name));
      link = await VerbsLink.create(preparation, windowBytes);
      link.agree(hello, features);
      const fields = { ...link.offer, features, channelHeaderLength: 0, handshakeLength: 0, opening: NO_BYTES };
      const affinity = isShared ? ANY_WORKER : undefined;
      ownHello = encodeHello({ ...fields, affinity }, request.privateDataLimits.accept).bytes;
    },
    privateData: () => ownHello,
  });
  const connection = await accepting.catch((error: Error) => {
    request.reject(request.refusalFor(error));
    throw error;
  });
  link.start(connection, meeting?.ends);
  meeting?.adopt(link);
  handshake.own(link);
  await meeting?.prove(link);

  await until(link, () => link.framesReceived > 0);
  const rest = await readExactly(link, hello.channelHeaderLength + hello.handshakeLength - hello.opening.length);
  const opening = Buffer.concat([hello.opening, rest]);
  return {
    link,
    meeting,
    channelHeader: opening.subarray(0, hello.channelHeaderLength),
    peerHandshake: opening.subarray(hello.channelHeaderLength),
    accept: (reply, channelHeader = NO_BYTES) => writeAll(link, encodeVerdict(ACCEPTED, channelHeader, reply)),
    async refuse(code, reason) {
      await writeAll(link, encodeVerdict(code, NO_BYTES, encodeText(reason, MAX_REASON_BYTES))).catch(ignore);
      link.close();
      await link.down;
    },
  };
}
