import { addon } from '../binding';
import { inspectAs, knownOptions, nextTurn, Origin, RdmaError, stateError } from '../support';
import type { Device, Path, QueuePair } from '../verbs';
import { Attempt } from './attempt';
import { Connection } from './connection';
import { deviceFor } from './devices';
import { resetError, timeoutError } from './failures';
import { type ConnectionEvent, EventType, type Identifier } from './identifier';
import { checkPrivateData, privateDataFrom, privateDataLimits, type PrivateDataLimits } from './private-data';
import { routeOf } from './resolve';
import { CONNECTION_OPTIONS, type ConnectionOptions, Setup } from './setup';
import { type Address, decodeEnds, formatAddress } from './socket-address';

/** A peer's request, which waits for an answer. */
export abstract class PendingRequest {
  /** What the peer sent with it. */
  readonly privateData: Buffer;
  /** Whether the transport filled `privateData` up with zeros, as InfiniBand and RoCE do. */
  readonly privateDataPadded: boolean;
  /** How much private data the answer can carry. */
  readonly privateDataLimits: PrivateDataLimits;
  /** The device that it came through. */
  readonly device: Device;
  /** The address that it came to. */
  readonly localAddress: Address;
  /** The peer's address. */
  readonly remoteAddress: Address;
  /** The path that it came on. iWARP has none. */
  readonly route: Path | undefined;
  /** @internal */
  onAnswered: () => void = () => {};
  /** @internal */
  protected readonly identifier: Identifier;
  /** @internal */
  protected readonly event: ConnectionEvent;
  /** @internal */
  protected readonly port: number;
  /** Why it can no longer be answered. */
  private gone: (() => Error) | undefined;

  static {
    inspectAs(this, (request) => ({
      device: request.device.name,
      localAddress: formatAddress(request.localAddress),
      remoteAddress: formatAddress(request.remoteAddress),
      privateDataBytes: request.privateData.length,
      pending: request.gone === undefined,
    }));
  }

  /** @internal */
  constructor(identifier: Identifier, event: ConnectionEvent, datagram: boolean) {
    const { local, remote, deviceKey, path, port } = identifier.query();
    this.port = port;
    this.identifier = identifier;
    this.event = event;
    this.device = deviceFor(deviceKey as string);
    [this.localAddress, this.remoteAddress] = decodeEnds({ local, remote }, this.device);
    this.route = routeOf(path);
    this.privateData = event.privateData;
    this.privateDataLimits = privateDataLimits(this.device, {
      datagram,
      addressing: this.localAddress.family === 'IB' ? 'infiniband' : 'ip',
    });
    this.privateDataPadded = this.privateDataLimits.padded;
  }

  /** Refuses it. This does nothing if it has been answered or has expired. */
  reject(privateData?: ArrayBufferView): void {
    const data = checkPrivateData(privateDataFrom(privateData), this.privateDataLimits, 'reject');
    this.refuse(data, () => stateError('The request has been rejected already.'));
  }

  /** @internal */
  expire(): void {
    this.refuse(
      Buffer.alloc(0),
      () =>
        new RdmaError('ETIMEDOUT', "The request has expired. Answer sooner, or raise the listener's requestTimeout."),
    );
  }

  /** @internal */
  protected assertUnanswered(): void {
    if (this.gone !== undefined) throw this.gone();
  }

  /** @internal */
  protected markAnswered(gone = (): Error => stateError('The request has been accepted already.')): void {
    this.gone = gone;
    this.onAnswered();
  }

  /**
   * A call on a request fails when its client has given up: the kernel has no other way to say so.
   * @internal
   */
  protected whileClientWaits(call: () => void): void {
    try {
      call();
    } catch (error) {
      const { syscall, code } = error as RdmaError;
      throw syscall?.startsWith('rdma_') && code !== 'ENOMEM' && code !== 'EACCES' ? this.vanishedError() : error;
    }
  }

  /** @internal */
  protected vanishedError(): Error {
    return resetError(`${formatAddress(this.remoteAddress)} gave up before the connection was made.`);
  }

  private refuse(data: Buffer, gone: () => Error): void {
    if (this.gone !== undefined) return;
    this.markAnswered(gone);
    turnAway(this.identifier, data);
  }
}

export function turnAway(identifier: Identifier, data: Buffer = Buffer.alloc(0)): void {
  try {
    addon().reject(identifier.handle, data);
  } catch {
    // The client has given up already.
  }
  identifier.lifetime.close();
}

/** The confirmation can be lost or overtaken by data, which then stands in for it. */
function confirmOnData(identifier: Identifier, queuePair: QueuePair): void {
  queuePair.once('established', () => identifier.lifetime.closed || addon().notifyEstablished(identifier.handle));
}

/** A peer's request to connect. */
export class ConnectionRequest extends PendingRequest {
  /**
   * Gives the private data of the refusal, when `accept` fails before the client has been answered.
   * @internal
   */
  refusalFor: (error: Error) => Buffer | undefined = () => undefined;

  /**
   * Accepts it, and resolves once the peer has confirmed. After a wrong option or too much private data it can still
   * be answered; any later failure refuses it.
   */
  async accept(options: ConnectionOptions = {}): Promise<Connection> {
    options = knownOptions(options, CONNECTION_OPTIONS);
    const attempt = new Attempt(options);
    const { identifier, privateDataLimits: limits } = this;
    const { privateData } = options;
    const fixedData = checkPrivateData(
      privateDataFrom(typeof privateData === 'function' ? undefined : privateData),
      limits,
      'accept',
    );
    this.assertUnanswered();
    const setup = this.setUp(options);
    try {
      // A getter on one of the given objects may have answered it meanwhile.
      this.assertUnanswered();
    } catch (error) {
      setup.close(undefined);
      throw error;
    }
    this.markAnswered();

    return attempt.run(`Accepting ${formatAddress(this.remoteAddress)}`, async () => {
      attempt.adopt(identifier);
      attempt.onFailure((reason) => setup.close(reason));
      attempt.dependOn(setup.queuePair);
      let accepted = false;
      attempt.onFailure((reason) => accepted || turnAway(identifier, this.refusalFor(reason)));
      this.whileClientWaits(() => setup.initialize());
      // Nothing has been awaited yet, so this is still the context of the loop that accepts every peer.
      await attempt.wait(new Origin().run(() => setup.prepare(options)));
      const data =
        typeof privateData === 'function'
          ? checkPrivateData(privateDataFrom(privateData()), limits, 'accept')
          : fixedData;
      this.whileClientWaits(() => {
        setup.activate(true);
        setup.commit();
        addon().accept(identifier.handle, setup.parameters, data);
      });
      accepted = true;
      confirmOnData(identifier, setup.queuePair);

      const { type } = await attempt.wait(identifier.next());
      if (type === EventType.Unreachable)
        throw timeoutError(`Waiting for ${formatAddress(this.remoteAddress)} to confirm`);
      if (type !== EventType.Established) throw this.vanishedError();
      return new Connection(identifier, setup, this.privateData);
    });
  }

  private setUp(options: ConnectionOptions): Setup {
    const { identifier, device, port, event } = this;
    // iWARP drivers disagree on whose view the two depths are from, and settle them with the peer themselves.
    const either = Math.max(event.readDepth, event.responderDepth);
    const offered = device.transport === 'iwarp' ? { readDepth: either, responderDepth: either } : event;
    try {
      return new Setup(identifier, device, port, options, offered);
    } catch (error) {
      // The device has no room. The caller gets one turn to answer in another way, and then the client is told.
      if ((error as RdmaError).syscall !== undefined) void nextTurn().then(() => this.reject());
      throw error;
    }
  }
}
