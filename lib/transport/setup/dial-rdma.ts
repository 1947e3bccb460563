// The client's side of the socket protocol's handshake.
import { connectThrough, type ConnectOptions, type DestinationOptions, privateDataLimits, type Search } from '../../cm';
import { located, NO_BYTES, type RdmaError, socketError } from '../../support';
import type { Device, FeatureName } from '../../verbs';
import {
  type Carrier,
  type Ends,
  handshakeOn,
  type Link,
  readExactly,
  until,
  VERBS_LINK_OPTIONS,
  VerbsLink,
  writeAll,
} from '../link';
import { type CardWait, type ClientMeeting, describePair, MAX_PRIVATE_DATA_BYTES, type Pair } from '../meeting';
import { ACCEPTED, decodeHello, decodeRedirect, decodeVerdict, encodeHello, VERDICT_BYTES } from '../protocol';
import type { Choice } from './choice';
import { featuresOf } from './features';
import { explainRejection, isRejection, refusalError } from './refusals';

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

/** How long a pair of cards has to answer. A card's own retries take as long. */
const PAIR_TIMEOUT = 4300;

/** A pair of cards that was passed over for a worse one. */
export interface SkippedPair {
  /** This side's device. */
  device: string;
  /** The address of the peer's card. */
  remoteAddress: string;
  /** Why. */
  error: Error;
}

/** A link whose handshake is over. */
export interface Established {
  link: Link;
  peerHandshake: Buffer;
  /** Empty unless it is a channel of a group. */
  channelHeader: Buffer;
  /** The ends as the service's users know them, which is with the port that its workers share. */
  ends?: Ends;
  /** For a client that has met its server: the pair that the link is on, and all that there are, the best first. */
  met?: { meeting: ClientMeeting; pair: Pair; pairs: Pair[]; skippedPairs: SkippedPair[] };
  /** Whether the link is the TCP connection of a meeting, and so the only one that is sure to reach that server. */
  hasStayed?: boolean;
}

/** Follows a dial by RDMA. */
export interface Progress {
  /** Nothing has been sent yet, and throwing ends the dial. */
  onRoute(device: Device): void;
  onRequest?(): void;
  /** A server has accepted, refused or redirected it. */
  onAnswer?(): void;
  /** Once this has fired, waiting for that answer no longer keeps the process alive. */
  readonly unref?: AbortSignal;
}

/** Where and how to dial. Each transport ignores what is only for the other. */
export interface Dialing {
  destination: DestinationOptions;
  search?: Search;
  /** Milliseconds for all of it, redirects and retries included. */
  timeout: number;
  signal: AbortSignal;
  allowHalfOpen?: boolean;
  handshake?: Buffer;
  channelHeader?: Buffer;
  windowBytes?: number;
  typeOfService?: number;
  /** Lets a server's workers choose who serves the client. Without it, whoever owns the port does. */
  affinity?: number;
  progress?: Progress;
  /** Without it, RDMA goes by rdma_cm and TCP is plain. */
  choice?: Choice;
  /** Has a meeting give the queue pair, in place of `destination`. */
  over?: { meeting: ClientMeeting; pair: Pair; onCards?: CardWait };
}

/** A server's word that one of its workers is to be dialled. */
export class Redirect {
  constructor(
    readonly host: string | undefined,
    readonly port: number,
  ) {}
}

export function silentPairError(pair: Pair, cause?: unknown): RdmaError {
  const { device, remoteAddress } = describePair(pair);
  const message = `The server's card ${pair.remote.name} at ${remoteAddress} does not answer ${device}. Check that they are on one network, and that no firewall drops RDMA traffic.`;
  return socketError('ETIMEDOUT', message, cause);
}

/** One request to one port, and the handshake that follows if it is accepted. */
export class RdmaDial {
  wasAccepted = false;
  /** Whether the server has said that several workers share its port. */
  isShared = false;
  // These are set for each address that is tried.
  private link!: VerbsLink;
  private features!: FeatureName[];
  private hello!: Buffer;
  /** What the hello has no room for, of the channel header and the handshake. */
  private restOfOpening!: Buffer;

  constructor(private readonly dialing: Dialing) {}

  async run(): Promise<Established | Redirect> {
    return (await this.reach()) ?? this.finish(this.dialing.signal);
  }

  /** Connects the link, unless it is redirected. The server's program has then accepted, and its card has answered. */
  async reach(): Promise<Redirect | undefined> {
    const { progress, over } = this.dialing;
    let connection: Carrier;
    try {
      connection = await this.connect();
    } catch (error) {
      return this.redirectOf(error as RdmaError);
    }
    this.wasAccepted = true;
    progress?.onAnswer?.();
    const { link } = this;
    link.start(connection, over?.meeting.ends);
    over?.meeting.adopt(link);
    await this.onLink(this.dialing.signal, async () => {
      const hello = decodeHello(connection.peerPrivateData);
      this.isShared = hello.affinity !== undefined;
      const features = this.features.filter((name) => hello.features.includes(name));
      link.agree(hello, features);
      // rdma_cm connects only once the cards have talked.
      if (over === undefined || over.pair.local.kind === 'iwarp') return;
      const answering = this.askCard(over.pair);
      await (over.onCards?.(answering) ?? answering);
    });
    return undefined;
  }

  /** Sends the opening, and waits for the verdict. */
  finish(signal: AbortSignal): Promise<Established> {
    const { link, restOfOpening } = this;
    return this.onLink(signal, async () => {
      await this.dialing.over?.meeting.prove(link);
      if (restOfOpening.length === 0) link.greet();
      else await writeAll(link, restOfOpening);

      const { code, channelHeaderLength, bodyLength } = decodeVerdict(await readExactly(link, VERDICT_BYTES));
      const channelHeader = await readExactly(link, channelHeaderLength);
      const body = await readExactly(link, bodyLength);
      if (code !== ACCEPTED) throw refusalError({ code, reason: body.toString() });
      return { link, peerHandshake: body, channelHeader };
    });
  }

  /** For one that has been reached, and is not needed. */
  abandon(): void {
    this.link.abort();
  }

  private async onLink<Result>(signal: AbortSignal, steps: () => Promise<Result>): Promise<Result> {
    try {
      return await handshakeOn(this.link, signal, steps);
    } catch (error) {
      throw located(error, this.link.remoteAddress);
    }
  }

  private async askCard(pair: Pair): Promise<void> {
    const { link } = this;
    link.probeNow(PAIR_TIMEOUT);
    try {
      await until(link, () => !link.isProbing && !link.isDown);
    } catch (error) {
      throw (error as RdmaError).code === 'ETIMEDOUT' ? silentPairError(pair, error) : error;
    }
  }

  private connect(): Promise<Carrier> {
    const { destination, search, signal, progress, windowBytes, typeOfService, affinity, over } = this.dialing;
    const { handshake = NO_BYTES, channelHeader = NO_BYTES } = this.dialing;
    const opening = Buffer.concat([channelHeader, handshake]);
    const lengths = { channelHeaderLength: channelHeader.length, handshakeLength: handshake.length };
    const options: ConnectOptions = {
      ...VERBS_LINK_OPTIONS,
      typeOfService,
      signal,
      timeout: 0,
      prepare: async (preparation) => {
        const { device } = preparation.protectionDomain;
        progress?.onRoute(device);
        this.features = await featuresOf(device);
        this.link = await VerbsLink.create(preparation, windowBytes);
        const hello = { ...this.link.offer, ...lengths, features: this.features, opening, affinity };
        const room = over === undefined ? privateDataLimits(device).connect : MAX_PRIVATE_DATA_BYTES;
        const { bytes, taken } = encodeHello(hello, room);
        this.hello = bytes;
        this.restOfOpening = opening.subarray(taken);
      },
      privateData: () => {
        progress?.onRequest?.();
        return this.hello;
      },
    };
    if (over !== undefined) return over.meeting.connect(over.pair, options, over.onCards);
    return connectThrough({ ...search, unref: progress?.unref }, { ...destination, ...options });
  }

  /** Throws the failure, unless it is a redirect that was allowed. */
  private redirectOf(error: RdmaError): Redirect {
    const { progress, affinity } = this.dialing;
    if (!isRejection(error)) throw error;
    progress?.onAnswer?.();
    const port = affinity === undefined ? undefined : decodeRedirect(error.privateData ?? NO_BYTES);
    if (port === undefined) throw located(explainRejection(error), error);
    this.isShared = true;
    return new Redirect(error.address, port);
  }
}
