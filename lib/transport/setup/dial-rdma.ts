// The client's side of the socket protocol's handshake.
import {
  type Address,
  type Connection,
  connectThrough,
  type DestinationOptions,
  privateDataLimits,
  type Search,
} from '../../cm';
import { located, NO_BYTES, type RdmaError, socketError } from '../../support';
import type { Device, FeatureName } from '../../verbs';
import { handshakeOn, type Link, readExactly, VERBS_LINK_OPTIONS, VerbsLink, writeAll } from '../link';
import {
  ACCEPTED,
  decodeHello,
  decodeRedirect,
  decodeRefusal,
  decodeVerdict,
  encodeHello,
  VERDICT_BYTES,
} from '../protocol';
import { featuresOf } from './features';
import { refusalError } from './refusals';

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

/** A link whose handshake is over. */
export interface Established {
  link: Link;
  peerHandshake: Buffer;
  /** Empty unless it is a channel of a group. */
  channelHeader: Buffer;
  /** The ends as the service's users know them, which is with the port that its workers share. */
  ends?: { local: Address; remote: Address };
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
}

/** A server's word that one of its workers is to be dialled. */
export class Redirect {
  constructor(
    readonly host: string | undefined,
    readonly port: number,
  ) {}
}

function explainRejection(error: RdmaError): Error {
  const refusal = decodeRefusal(error.privateData ?? NO_BYTES);
  if (refusal !== undefined) return refusalError(refusal);
  const message =
    'The server refused the connection and gave no reason. Check that it listens on this address, and not only on another. Otherwise it is overloaded, closing, or not a server of rdma-verbs/net.';
  return socketError('ECONNREFUSED', message, error);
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
    const { progress, signal } = this.dialing;
    let connection: Connection;
    try {
      connection = await this.connect();
    } catch (error) {
      return this.redirectOf(error as RdmaError);
    }
    this.wasAccepted = true;
    progress?.onAnswer?.();
    this.link.start(connection);
    try {
      return await handshakeOn(this.link, signal, () => this.exchange(connection.peerPrivateData));
    } catch (error) {
      throw located(error, connection.remoteAddress);
    }
  }

  private connect(): Promise<Connection> {
    const { destination, search, signal, progress, windowBytes, typeOfService, affinity } = this.dialing;
    const { handshake = NO_BYTES, channelHeader = NO_BYTES } = this.dialing;
    const opening = Buffer.concat([channelHeader, handshake]);
    const lengths = { channelHeaderLength: channelHeader.length, handshakeLength: handshake.length };
    return connectThrough(
      { ...search, unref: progress?.unref },
      {
        ...destination,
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
          const { bytes, taken } = encodeHello(hello, privateDataLimits(device).connect);
          this.hello = bytes;
          this.restOfOpening = opening.subarray(taken);
        },
        privateData: () => {
          progress?.onRequest?.();
          return this.hello;
        },
      },
    );
  }

  /** Throws the failure, unless it is a redirect that was allowed. */
  private redirectOf(error: RdmaError): Redirect {
    const { progress, affinity } = this.dialing;
    if (error.code !== 'ERR_RDMA_REJECTED' || error.reason !== 'consumer') throw error;
    progress?.onAnswer?.();
    const port = affinity === undefined ? undefined : decodeRedirect(error.privateData ?? NO_BYTES);
    if (port === undefined) throw located(explainRejection(error), error);
    this.isShared = true;
    return new Redirect(error.address, port);
  }

  private async exchange(privateData: Buffer): Promise<Established> {
    const { link, restOfOpening } = this;
    const hello = decodeHello(privateData);
    this.isShared = hello.affinity !== undefined;
    const features = this.features.filter((name) => hello.features.includes(name));
    link.agree(hello, features);
    if (restOfOpening.length === 0) link.greet();
    else await writeAll(link, restOfOpening);

    const { code, channelHeaderLength, bodyLength } = decodeVerdict(await readExactly(link, VERDICT_BYTES));
    const channelHeader = await readExactly(link, channelHeaderLength);
    const body = await readExactly(link, bodyLength);
    if (code !== ACCEPTED) throw refusalError({ code, reason: body.toString() });
    return { link, peerHandshake: body, channelHeader };
  }
}
