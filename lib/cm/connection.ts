import { addon } from '../binding';
import { clearTimeout, closedError, duration, inspectAs, knownOptions, queueMicrotask, setTimeout } from '../support';
import { type Device, EventResource, type Lifetime, type Path, type ProtectionDomain, type QueuePair } from '../verbs';
import { resetError, timeoutError } from './failures';
import { EventType, type Identifier } from './identifier';
import { routeOf } from './resolve';
import type { Setup } from './setup';
import { type Address, decodeEnds, formatAddress } from './socket-address';

/** The events of a {@link Connection}. */
export interface ConnectionEvents {
  /** It has ended, once, whichever side ended it. There is an error only if it failed. */
  close: [error: Error | undefined];
}

const DEFAULT_DISCONNECT_TIMEOUT = 5000;
/** How long the loose ends of a connection that is over may take. */
const GRACE = 1000;
const GRACE_STEP = 10;

/** A reliable connection, from `connect` or a request's `accept`. It adds no byte of its own to the wire. */
export class Connection extends EventResource<ConnectionEvents> {
  /** The device that it goes through. */
  readonly device: Device;
  /** Its domain. Unless it was given, it is closed with the connection, and so are its regions. */
  readonly protectionDomain: ProtectionDomain;
  /** Its queue pair. */
  readonly queuePair: QueuePair;
  /** What the peer sent with its request or acceptance. */
  readonly peerPrivateData: Buffer;
  /** Whether the transport filled `peerPrivateData` up with zeros, as InfiniBand and RoCE do. */
  readonly privateDataPadded: boolean;
  /** This side's address. */
  readonly localAddress: Address;
  /** The peer's address. */
  readonly remoteAddress: Address;
  /** The path that rdma_cm resolved. iWARP runs over TCP and has none. */
  readonly route: Path | undefined;
  /** @internal */
  readonly lifetime: Lifetime;
  private readonly identifier: Identifier;
  private readonly setup: Setup;
  private readonly ended: Promise<void>;
  private timer: NodeJS.Timeout | undefined;
  private disconnecting = false;
  private disconnected = false;

  static {
    inspectAs(this, (connection) => ({
      device: connection.device.name,
      localAddress: formatAddress(connection.localAddress),
      remoteAddress: formatAddress(connection.remoteAddress),
      closed: connection.closed,
    }));
  }

  /** @internal */
  constructor(identifier: Identifier, setup: Setup, peerPrivateData: Buffer) {
    super();
    const { local, remote, path } = identifier.query();
    this.identifier = identifier;
    this.lifetime = identifier.lifetime;
    this.setup = setup;
    this.protectionDomain = setup.protectionDomain;
    this.device = setup.protectionDomain.device;
    this.queuePair = setup.queuePair;
    this.peerPrivateData = peerPrivateData;
    this.privateDataPadded = this.device.transport !== 'iwarp';
    [this.localAddress, this.remoteAddress] = decodeEnds({ local, remote }, this.device);
    this.route = routeOf(path);

    this.ended = new Promise((resolve) => {
      identifier.onClosed = (reason) => {
        clearTimeout(this.timer);
        const error = this.disconnected ? undefined : reason;
        // Whatever closed the identifier may not have reached the queue pair and the domain.
        queueMicrotask(() => setup.close(reason));
        this.emitSoon('close', error);
        resolve();
      };
    });
    setup.open();
    this.queuePair.on('failure', (error) => this.onFailure(error));
    identifier.listen(({ type }) => type === EventType.Disconnected && this.onDisconnected());
  }

  /**
   * What to add to the message of a failure, where the two sides may differ in MTU. It is empty, or starts with a space.
   * @internal
   */
  get mtuAdvice(): string {
    return this.setup.mtuAdvice;
  }

  /**
   * Ends it in order: pending promises other than receives finish, and the peer is told. After `timeout`
   * milliseconds, 5 seconds by default, it closes at once instead. It resolves when the connection is closed.
   */
  async disconnect(options: { timeout?: number } = {}): Promise<void> {
    const timeout = duration('timeout', knownOptions(options, ['timeout']).timeout ?? DEFAULT_DISCONNECT_TIMEOUT);
    if (!this.closed && !this.disconnecting && !this.disconnected) {
      this.disconnecting = true;
      this.after(timeout, () => this.end(timeoutError('Disconnecting')));
      this.queuePair.managed.whenSent(() => this.tellPeer());
    }
    return this.ended;
  }

  /** Ends it at once. Pending promises are rejected, and the peer is told. */
  override close(): void {
    this.end(undefined);
  }

  /** Lets it keep the process alive, as it does by default. */
  ref(): this {
    this.identifier.keepAlive(true);
    this.queuePair.ref();
    return this;
  }

  /** Lets the process end although it is open. */
  unref(): this {
    this.identifier.keepAlive(false);
    this.queuePair.unref();
    return this;
  }

  private end(reason: Error | undefined): void {
    this.setup.close(reason);
  }

  private after(delay: number, callback: () => void): void {
    clearTimeout(this.timer);
    this.timer = setTimeout(callback, delay);
  }

  private tellPeer(): void {
    if (this.closed || this.queuePair.state === 'error') return;
    try {
      addon().disconnect(this.identifier.handle);
    } catch {
      // The connection is over already.
    }
  }

  private onFailure(error: Error): void {
    if (this.closed || this.disconnected) return;
    // On iWARP an orderly end also stops the queue pair, and the event that says so comes later.
    const mayBeOrderly = this.device.transport === 'iwarp' && (error as NodeJS.ErrnoException).code === 'ECONNRESET';
    if (mayBeOrderly) this.after(GRACE, () => this.windDown(error));
    else this.windDown(error);
  }

  private onDisconnected(): void {
    const { queuePair } = this;
    queuePair.managed.reap();
    const failure = queuePair.managed.failure as NodeJS.ErrnoException | undefined;
    if (failure !== undefined && failure.code !== 'ECONNRESET') return this.windDown(failure);
    this.disconnected = true;
    // The peer waits for an answer, and closing may take a moment yet.
    if (!this.disconnecting) this.tellPeer();
    this.windDown(
      this.disconnecting ? closedError('connection') : resetError(`The peer closed the connection.${this.mtuAdvice}`),
    );
  }

  /** Closing drops the completions of batch requests, so whoever polls gets a moment to take them. */
  private windDown(reason: Error, remaining = GRACE): void {
    const { queuePair } = this;
    if (queuePair.managed.unpolled === 0 || remaining <= 0) return this.end(reason);
    queuePair.managed.fail(reason);
    this.after(GRACE_STEP, () => this.windDown(reason, remaining - GRACE_STEP));
  }
}
