import { knownOptions } from '../support';
import { type CounterSample, sampleOf } from './counter-sample';
import { byteLengthOf, decode, encode, type Layout } from './layout';
import { unsigned } from './ports';
import { lidOf, patienceOf, QUERY_OPTIONS, type QueryOptions, statusError, subnetOf } from './subnet';
import {
  ATTRIBUTE,
  CAPABILITY,
  CLASS_PORT_INFO,
  DATAGRAM_BYTES,
  EXTENDED_CASTS,
  EXTENDED_ERRORS,
  EXTENDED_TRAFFIC,
  MORE_CAPABILITY,
  PERFORMANCE_MANAGEMENT,
  PORT_COUNTERS,
  PORT_SELECTION,
  STATUS,
} from './wire';

/** A port somewhere on the InfiniBand subnet. */
export interface RemoteCounterQuery extends QueryOptions {
  /** The LID of an adapter's port, or of a switch. */
  lid: number;
  /** The port's number on that adapter or switch. The default is 1. */
  remotePort?: number;
}

/** 255 would ask for the sum over all ports. */
export const MAX_REMOTE_PORT = 254;

type GetAttribute = <Field extends string>(
  attribute: keyof typeof ATTRIBUTE,
  layout: Layout<Field>,
) => Promise<Record<Field, bigint>>;

function prefixed(prefix: string, values: Record<string, bigint>): Record<string, bigint> {
  return Object.fromEntries(Object.entries(values).map(([name, value]) => [`${prefix}.${name}`, value]));
}

/** Asks only for what the agent says it has; the other fields would read as zero. */
export async function readAgentCounters(get: GetAttribute): Promise<Record<string, bigint>> {
  const { capabilities, moreCapabilities } = await get('classPortInfo', CLASS_PORT_INFO);
  const has = (capability: keyof typeof CAPABILITY): boolean => (capabilities & CAPABILITY[capability]) !== 0n;
  const supported = (layout: Layout): Layout => {
    const lacking = [!has('sendWait') && 'PortXmitWait', !has('queuePairOneDrops') && 'QP1Dropped'];
    return Object.fromEntries(Object.entries(layout).filter(([name]) => !lacking.includes(name)));
  };

  const raw = prefixed('PortCounters', await get('portCounters', supported(PORT_COUNTERS)));
  if (!has('extended') && !has('extendedWithCasts')) return raw;
  const extended = supported({
    ...EXTENDED_TRAFFIC,
    ...(has('extendedWithCasts') && EXTENDED_CASTS),
    ...((moreCapabilities & MORE_CAPABILITY.extendedErrors) !== 0n && EXTENDED_ERRORS),
  });
  return { ...raw, ...prefixed('PortCountersExtended', await get('portCountersExtended', extended)) };
}

/** Reads an InfiniBand port's PortCounters and PortCountersExtended over the subnet, without clearing them. */
export async function readRemoteCounters(query: RemoteCounterQuery): Promise<CounterSample> {
  query = knownOptions(query, ['lid', 'remotePort', ...QUERY_OPTIONS]);
  const lid = lidOf(query.lid);
  const remotePort = query.remotePort === undefined ? 1 : unsigned('remotePort', query.remotePort, 0, MAX_REMOTE_PORT);
  const patience = patienceOf(query);

  const { device, port, pkeyIndex, transactions } = await subnetOf(query);
  const { dataOffset } = PERFORMANCE_MANAGEMENT;
  const peer = `the performance agent at LID ${lid}`;
  const raw = await readAgentCounters(async (attribute, layout) => {
    const request = Buffer.alloc(DATAGRAM_BYTES);
    if (attribute !== 'classPortInfo') encode(PORT_SELECTION, { port: remotePort }, request.subarray(dataOffset));
    const { status, datagram } = await transactions.get(
      {
        destination: { ...PERFORMANCE_MANAGEMENT, lid, serviceLevel: 0, pkeyIndex },
        attribute: ATTRIBUTE[attribute],
        datagram: request,
        replyBytes: dataOffset + byteLengthOf(layout),
        peer,
        advice: 'Check that an active port has that LID, and that one end is a full member of the default partition.',
      },
      patience,
    );
    if (status === 0) return decode(layout, datagram.subarray(dataOffset));
    const wrongPort = status === STATUS.invalidValue;
    throw statusError(peer, status, wrongPort ? `Check that port ${remotePort} is the one with that LID.` : '');
  });
  return sampleOf({ device, port, lid, remotePort }, raw);
}
