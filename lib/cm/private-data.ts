import { bytesOf, flag, knownOptions, object, oneOf, RdmaError } from '../support';
import { type DeviceInfo, unsupportedError } from '../verbs';

/** How many bytes of private data each message of a handshake can carry. */
export interface PrivateDataLimits {
  /** In a request. */
  readonly connect: number;
  /** In an acceptance. */
  readonly accept: number;
  /** In a refusal. */
  readonly reject: number;
  /** Whether the receiver always gets that many, filled up with zeros, and so cannot tell how many were sent. */
  readonly padded: boolean;
}

/** Options of `privateDataLimits`. */
export interface PrivateDataOptions {
  /** IP addressing, the default, takes 36 bytes of an InfiniBand or RoCE request. */
  addressing?: 'ip' | 'infiniband';
  /** Asks about datagram lookups instead of connections. */
  datagram?: boolean;
}

const IP_HEADER_BYTES = 36;
/** The API allows 255, but Soft-iWARP adds 4 bytes to an 8-bit length. */
const IWARP_BYTES = 251;

/** The private data limits of a device's transport. */
export function privateDataLimits(
  device: Pick<DeviceInfo, 'transport'>,
  options: PrivateDataOptions = {},
): PrivateDataLimits {
  const transport = oneOf('device.transport', object('device', device).transport, ['infiniband', 'iwarp', 'other']);
  options = knownOptions(options, ['addressing', 'datagram']);
  const addressing = oneOf('addressing', options.addressing ?? 'ip', ['ip', 'infiniband']);
  const datagram = flag('datagram', options.datagram);
  if (transport === 'iwarp') {
    if (datagram) throw unsupportedError('unreliableDatagram', 'iWARP has no datagrams.');
    if (addressing !== 'ip') throw unsupportedError('infinibandAddressing', 'iWARP has only IP addressing.');
    return { connect: IWARP_BYTES, accept: IWARP_BYTES, reject: IWARP_BYTES, padded: false };
  }
  const header = addressing === 'ip' ? IP_HEADER_BYTES : 0;
  return datagram
    ? { connect: 216 - header, accept: 136, reject: 136, padded: true }
    : { connect: 92 - header, accept: 196, reject: 148, padded: true };
}

/** A copy, so that later changes by the caller are not sent. */
export function privateDataFrom(value: ArrayBufferView | undefined): Buffer {
  return value === undefined ? Buffer.alloc(0) : Buffer.from(bytesOf('privateData', value));
}

export function checkPrivateData(
  data: Buffer,
  limits: PrivateDataLimits,
  step: 'connect' | 'accept' | 'reject',
): Buffer {
  const limit = limits[step];
  if (data.length <= limit) return data;
  const message = `The private data has ${data.length} bytes, but this transport's ${step} carries at most ${limit}. Send the rest once connected, or use the handshake of rdma-verbs/net.`;
  throw new RdmaError('ERR_RDMA_PRIVATE_DATA_TOO_LONG', message, { limit });
}
