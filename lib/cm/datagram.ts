import { addon, type ConnectionParameters } from '../binding';
import { knownOptions, typeError } from '../support';
import { DEFAULT_QUEUE_KEY, type Device, fromNativeAddress, QueuePair, type Sender } from '../verbs';
import { nameOf } from './addressing';
import { Attempt, WAIT_OPTIONS, type WaitOptions } from './attempt';
import { deviceFor } from './devices';
import { unlessFinal } from './failures';
import { EventType } from './identifier';
import { createListener, type Listener, type ListenOptions } from './listener';
import { checkPrivateData, privateDataFrom, privateDataLimits } from './private-data';
import { PendingRequest } from './request';
import { DESTINATION_OPTIONS, type DestinationOptions, type Handshake, routeOf, tryEachAddress } from './resolve';

/** Options of `lookupDatagram`. */
export interface DatagramLookupOptions extends DestinationOptions, WaitOptions {
  /** Bytes for the service. */
  privateData?: ArrayBufferView;
}

/** A datagram service that has been looked up. Nothing in it needs closing. */
export interface DatagramService {
  /** The device that reaches it. */
  readonly device: Device;
  /** What to give `send` as `to`, or `createAddressHandle`. */
  readonly address: Sender;
  /** What the service answered, filled up with zeros. */
  readonly privateData: Buffer;
}

function parametersFor(queuePairNumber: number): ConnectionParameters {
  return {
    queuePairNumber,
    sharesReceives: false,
    readDepth: 0,
    responderDepth: 0,
    retryCount: 0,
    receiverNotReadyRetryCount: 0,
  };
}

/** rdma_cm tells peers its own Q_Key, so the queue pair must have that. */
export function checkDatagramQueuePair(queuePair: QueuePair<'ud'>, device?: Device): void {
  if (
    !(queuePair instanceof QueuePair) ||
    queuePair.type !== 'ud' ||
    queuePair.managed.queueKey !== DEFAULT_QUEUE_KEY
  ) {
    throw typeError('queuePair', "a queue pair of type 'ud' with the default queueKey", queuePair);
  }
  queuePair.lifetime.assertOpen();
  const own = queuePair.protectionDomain.device;
  if (device !== undefined && device.key !== own.key)
    throw typeError('queuePair', `on ${device.name}, which this address is reached through`, own.name);
}

/** A peer's question which queue pair serves a port. */
export class DatagramRequest extends PendingRequest {
  /** Answers with a queue pair, which can serve any number of peers. */
  accept(options: { queuePair: QueuePair<'ud'>; privateData?: ArrayBufferView }): void {
    const { queuePair, privateData } = knownOptions(options, ['queuePair', 'privateData']);
    const data = checkPrivateData(privateDataFrom(privateData), this.privateDataLimits, 'accept');
    checkDatagramQueuePair(queuePair, this.device);
    this.assertUnanswered();
    this.markAnswered();
    queuePair.managed.postAllStaged();
    try {
      this.whileClientWaits(() => addon().accept(this.identifier.handle, parametersFor(queuePair.number), data));
    } finally {
      this.identifier.lifetime.close();
    }
  }
}

/** Listens for datagram lookups. Their ports are apart from those of connections, as UDP's are from TCP's. */
export async function listenDatagram(options: ListenOptions = {}): Promise<Listener<DatagramRequest>> {
  return createListener(options, true, (identifier, event) => new DatagramRequest(identifier, event, true));
}

/** Asks a host which datagram queue pair serves a port. It fails with the same codes as `connect`. */
export async function lookupDatagram(options: DatagramLookupOptions): Promise<DatagramService> {
  options = knownOptions(options, [...DESTINATION_OPTIONS, ...WAIT_OPTIONS, 'privateData']);
  const attempt = new Attempt(options);
  const data = privateDataFrom(options.privateData);
  const ask: Handshake<DatagramService> = async (identifier, destination) => {
    const resolved = identifier.query();
    const device = deviceFor(resolved.deviceKey as string);
    device.support.require('unreliableDatagram');
    const limits = privateDataLimits(device, {
      datagram: true,
      addressing: destination.family === 'IB' ? 'infiniband' : 'ip',
    });
    addon().connect(identifier.handle, parametersFor(0), checkPrivateData(data, limits, 'connect'));

    const answer = await attempt.wait(identifier.next());
    if (answer.type !== EventType.Established) return unlessFinal(answer, destination);
    attempt.finish(identifier);
    const { gid, lid = 0, serviceLevel = 0 } = fromNativeAddress(answer.address);
    const { queuePairNumber, queueKey, privateData } = answer;
    const destinationGid = gid && routeOf(resolved.path)?.sourceGid;
    const address = { queuePairNumber, queueKey, lid, gid, destinationGid, serviceLevel };
    return { result: { device, privateData, address } };
  };
  return attempt.run(`Looking up ${nameOf(options)}`, () => tryEachAddress(attempt, options, true, ask));
}
