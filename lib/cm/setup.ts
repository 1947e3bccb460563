import { addon, type ConnectionParameters, type NativeAddress } from '../binding';
import { integer, stateError, typeError } from '../support';
import {
  type Change,
  choosePort,
  type CompletionQueue,
  currentPort,
  type Device,
  encodeAttributes,
  fromNativeAddress,
  fullAccess,
  MAX_READ_DEPTH,
  mtuBytesOf,
  ProtectionDomain,
  QUEUE_OPTIONS,
  type QueueOptions,
  QueuePair,
  type QueuePairAttributes,
  type QueuePairState,
  RETRY_DEFAULTS,
  RETRY_OPTIONS,
  type RetryOptions,
  STATES,
  summarizeRoute,
} from '../verbs';
import { WAIT_OPTIONS, type WaitOptions } from './attempt';
import { keptDevice } from './devices';
import { mtuAdvice, resetError } from './failures';
import type { Identifier } from './identifier';

/** What `prepare` gets. */
export interface Preparation {
  /** The connection's domain. */
  readonly protectionDomain: ProtectionDomain;
  /** The connection's queue pair. Promise operations other than receives wait until it is connected. */
  readonly queuePair: QueuePair;
}

/** What `connect` and `accept` both take. */
export interface ConnectionOptions extends QueueOptions, RetryOptions, WaitOptions {
  /** Bytes for the peer; see `privateDataLimits`. A function is called after `prepare`, so it can name memory. */
  privateData?: ArrayBufferView | (() => ArrayBufferView);
  /** Runs before the handshake: post receives here, since the peer may send at once. It may return a promise. */
  prepare?(preparation: Preparation): unknown;
  /** A domain to share. By default each connection has its own, so that one peer's keys are useless to another. */
  protectionDomain?: ProtectionDomain;
  /** How many of the peer's reads and atomics this side serves at once. The default is as many as both allow. */
  responderDepth?: number;
  /**
   * Chooses the completion queue once the device is known. It gets the handle that stays open until the device goes.
   * @internal
   */
  completionQueueFor?(device: Device): CompletionQueue;
}

export const CONNECTION_OPTIONS = [
  ...QUEUE_OPTIONS,
  ...RETRY_OPTIONS,
  ...WAIT_OPTIONS,
  'privateData',
  'prepare',
  'protectionDomain',
  'responderDepth',
  'completionQueueFor',
];

function givenDomain(device: Device, options: ConnectionOptions): ProtectionDomain | undefined {
  const domain = options.protectionDomain ?? options.sharedReceiveQueue?.protectionDomain;
  if (domain === undefined || (domain instanceof ProtectionDomain && domain.device.key === device.key)) return domain;
  const received = domain instanceof ProtectionDomain ? `one of ${domain.device.name}` : domain;
  throw typeError(
    'protectionDomain',
    `a protection domain of ${device.name}, which this connection goes through`,
    received,
  );
}

/** A connection's queue pair, taken through its states as rdma_cm says. */
export class Setup {
  readonly protectionDomain: ProtectionDomain;
  readonly queuePair: QueuePair;
  readonly parameters: ConnectionParameters;
  private readonly ownsDomain: boolean;
  private readonly overrides: Change['attributes'];
  /** For errors, where the two sides may differ in MTU. It is empty, or starts with a space. */
  mtuAdvice = '';

  /** If this throws, nothing is left behind and the identifier is untouched. `offered` is what a request asks for. */
  constructor(
    private readonly identifier: Identifier,
    private readonly device: Device,
    port: number,
    options: ConnectionOptions,
    offered?: { readDepth: number; responderDepth: number },
  ) {
    if (options.prepare !== undefined && typeof options.prepare !== 'function')
      throw typeError('prepare', 'a function', options.prepare);
    const depth = (name: 'readDepth' | 'responderDepth', limit: number): number => {
      const most = Math.min(limit, MAX_READ_DEPTH);
      return Math.min(integer(name, options[name] ?? most, 0, most), offered?.[name] ?? most);
    };
    const depths = {
      readDepth: depth('readDepth', device.limits.maxReadDepth),
      responderDepth: depth('responderDepth', device.limits.maxResponderDepth),
    };
    const {
      ackTimeout,
      retryCount = RETRY_DEFAULTS.retryCount,
      receiverNotReadyRetryCount,
      receiverNotReadyDelay = RETRY_DEFAULTS.receiverNotReadyDelay,
    } = options;
    // The side that connects learns the agreed depths from the kernel.
    const overrides: QueuePairAttributes = {
      access: fullAccess(device),
      ackTimeout,
      retryCount,
      receiverNotReadyRetryCount,
      receiverNotReadyDelay,
      ...(offered && depths),
    };
    this.overrides = encodeAttributes('rc', overrides).attributes;

    const given = givenDomain(device, options);
    this.ownsDomain = given === undefined;
    this.protectionDomain = given ?? device.createProtectionDomain();
    try {
      const queueOptions = Object.fromEntries(QUEUE_OPTIONS.map((name) => [name, options[name]]));
      const completionQueue = options.completionQueueFor?.(keptDevice(device.key)) ?? options.completionQueue;
      this.queuePair = new QueuePair(this.protectionDomain, {
        ...queueOptions,
        completionQueue,
        port: port || undefined,
      });
    } catch (error) {
      if (this.ownsDomain) this.protectionDomain.close();
      throw error;
    }
    this.parameters = {
      ...depths,
      queuePairNumber: this.queuePair.number,
      sharesReceives: options.sharedReceiveQueue !== undefined,
      retryCount,
      receiverNotReadyRetryCount: RETRY_DEFAULTS.receiverNotReadyRetryCount,
    };
  }

  /** Makes the queue pair ready for receives. */
  initialize(): void {
    const { queuePair } = this;
    this.advance('init');
    queuePair.managed.lostError = () => resetError(`The connection was closed by the peer, or lost.${this.mtuAdvice}`);
    queuePair.managed.setPatient(true);
  }

  prepare(options: ConnectionOptions): unknown {
    return options.prepare?.({ protectionDomain: this.protectionDomain, queuePair: this.queuePair });
  }

  /** Posts the staged receives, and ties the identifier to the queue pair, just before the peer hears of it. */
  commit(): void {
    this.restoreAfterPrepare();
    this.queuePair.managed.postAllStaged();
    addon().attachQueuePair(this.identifier.handle, this.queuePair.lifetime.handle);
  }

  /** With `hold`, promises wait for `open`: what is sent before the peer is ready is lost until a timeout. */
  activate(hold: boolean): void {
    this.restoreAfterPrepare();
    this.advance('readyToReceive');
    this.advance('readyToSend');
    if (hold && this.queuePair.managed.usesPromises) this.queuePair.managed.enter('readyToReceive');
  }

  open(): void {
    const { queuePair } = this;
    if (this.device.transport === 'iwarp') queuePair.managed.allowReads(this.parameters.readDepth > 0);
    queuePair.managed.setPatient(false);
    if (!queuePair.closed) queuePair.managed.enter('readyToSend');
  }

  /** Frees what was created for the connection, never what was given. */
  close(reason: Error | undefined): void {
    this.queuePair.managed.close(reason);
    if (this.ownsDomain) this.protectionDomain.close();
  }

  /** The port and the partition were known from the start, so the first state needs no second visit otherwise. */
  private restoreAfterPrepare(): void {
    const { state, managed } = this.queuePair;
    if (state === 'reset') this.advance('init');
    if (state !== 'error') return;
    managed.reap();
    const cause = managed.failure;
    throw stateError(
      `The queue pair failed before it was connected. ${cause?.message ?? 'In prepare, close no region that has a receive.'}`,
    );
  }

  private advance(state: QueuePairState): void {
    const { attributes, mask } = addon().attributesForState(this.identifier.handle, STATES.indexOf(state));
    // The mask decides which of the overrides count.
    Object.assign(attributes, this.overrides, { state: STATES.indexOf(state) });
    if (state === 'readyToReceive' && attributes.mtu)
      this.describeRoute(attributes.address, mtuBytesOf(attributes.mtu));
    try {
      this.queuePair.managed.apply({ attributes, mask });
    } catch (error) {
      // Some drivers refuse an MTU above the port's.
      if ((error as Error & { code?: string }).code === 'EINVAL') (error as Error).message += this.mtuAdvice;
      throw error;
    }
  }

  private describeRoute(address: NativeAddress, mtuBytes: number): void {
    let port = choosePort(this.device, address.port);
    if (port.mtuBytes !== mtuBytes) port = currentPort(this.device, address.port);
    this.mtuAdvice = mtuAdvice(port, mtuBytes);
    this.queuePair.managed.routeSummary = summarizeRoute(port, fromNativeAddress(address), mtuBytes);
  }
}
