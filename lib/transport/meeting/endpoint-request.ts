import { type Address, type ConnectionOptions, deviceFor, ipAddress } from '../../cm';
import { NO_BYTES, type RdmaError, socketError, unlessAborted } from '../../support';
import { type Device, isRouteFailure } from '../../verbs';
import type { Carrier, CarrierRequest } from '../link';
import { encodeRefusal, RefusalCode } from '../protocol';
import { EndpointConnection, findWay, type Way } from './endpoint-connection';
import { MAX_PRIVATE_DATA_BYTES, type Offer } from './messages';
import type { MessageProof } from './proof';

const LIMITS = { connect: MAX_PRIVATE_DATA_BYTES, accept: MAX_PRIVATE_DATA_BYTES, reject: MAX_PRIVATE_DATA_BYTES };

/** What a request needs of its meeting. */
export interface Answers {
  /** It throws if the meeting has closed. */
  accept(connection: EndpointConnection, offer: Offer): void;
  refuse(privateData: Buffer): void;
  proofFor(connection: EndpointConnection): MessageProof | undefined;
}

/** Tells a client that this pair of cards will not do, and that another may. */
export function noRouteRefusal({ message }: Error): Buffer {
  return encodeRefusal(RefusalCode.NoRoute, message, MAX_PRIVATE_DATA_BYTES);
}

/** A client's Request, which is answered as one of rdma_cm is. Nothing is allocated for it before `accept`. */
export class EndpointRequest implements CarrierRequest {
  readonly device: Device;
  readonly localAddress: Address;
  readonly remoteAddress: Address;
  readonly privateData: Buffer;
  readonly privateDataLimits = { ...LIMITS, padded: false };
  refusalFor: CarrierRequest['refusalFor'] = () => undefined;
  /** Whether the client has had an answer, or no longer wants one. */
  private isAnswered = false;
  private connection: EndpointConnection | undefined = undefined;

  constructor(
    private readonly way: Way,
    private readonly offer: Offer,
    private readonly answers: Answers,
  ) {
    this.device = deviceFor(way.card.deviceKey);
    this.localAddress = ipAddress(way.localGid.gid, 0);
    this.remoteAddress = ipAddress(way.remoteGid.gid, 0);
    this.privateData = offer.privateData;
  }

  /** The signal of the options is its only time limit. */
  async accept(options: ConnectionOptions): Promise<Carrier> {
    try {
      this.assertWanted();
      await unlessAborted(findWay(this.way), options.signal);
      this.assertWanted();
      const connection = new EndpointConnection(this.way, options);
      this.connection = connection;
      return await connection.establish(() => this.connect(connection));
    } catch (error) {
      const failure = error as RdmaError;
      const isOfPair = isRouteFailure(failure) || failure.code === 'ERR_RDMA_NO_ROUTE';
      this.reject(isOfPair ? noRouteRefusal(failure) : this.refusalFor(failure));
      throw error;
    }
  }

  reject(privateData: ArrayBufferView = NO_BYTES): void {
    if (this.isAnswered) return;
    this.isAnswered = true;
    this.answers.refuse(privateData as Buffer);
  }

  /** The client has given it up. */
  withdraw(): void {
    this.isAnswered = true;
    this.connection?.noteGoodbye();
  }

  private assertWanted(): void {
    if (this.isAnswered) throw socketError('ECONNRESET', 'The client gave up before the connection was made.');
  }

  private async connect(connection: EndpointConnection): Promise<void> {
    const proof = this.answers.proofFor(connection);
    const own = await connection.prepare();
    connection.connect(this.offer);
    this.answers.accept(connection, own);
    this.isAnswered = true;
    await connection.unlessClosed(proof?.exchange(false));
  }
}
