import { PORT_COUNTERS } from './wire';

/** Counters under the same names and in the same units on every device. One that a device lacks is absent. */
export interface Counters<Value = bigint> {
  /** Bytes sent, headers included. */
  readonly bytesSent?: Value;
  /** Bytes received, headers included. */
  readonly bytesReceived?: Value;
  /** Packets sent. */
  readonly packetsSent?: Value;
  /** Packets received. */
  readonly packetsReceived?: Value;
  /** Packets that could not be sent because of an error. */
  readonly sendErrors?: Value;
  /** Packets that arrived with an error. */
  readonly receiveErrors?: Value;
  /** Outgoing packets that the port dropped. */
  readonly sendDiscards?: Value;
  /** Incoming packets that the port dropped. */
  readonly receiveDiscards?: Value;
  /** Ticks of the port's own clock in which it had data to send but could not. */
  readonly sendWaitTicks?: Value;
  /** Errors on a physical lane. */
  readonly symbolErrors?: Value;
  /** Times that the link recovered from an error without going down. */
  readonly linkRecoveries?: Value;
  /** Times that the link went down. */
  readonly linkDowns?: Value;
  /** Requests that arrived a second time, a sign of retransmission. */
  readonly duplicateRequests?: Value;
  /** Requests that arrived out of order, a sign of loss. */
  readonly outOfSequenceRequests?: Value;
}

type StandardCounter = keyof typeof PORT_COUNTERS;

/** The files in a port's `counters/` directory that mirror a field of PortCounters. */
const STANDARD_FILES: Partial<Record<StandardCounter, string>> = {
  SymbolErrorCounter: 'symbol_error',
  LinkErrorRecoveryCounter: 'link_error_recovery',
  LinkDownedCounter: 'link_downed',
  PortRcvErrors: 'port_rcv_errors',
  PortRcvRemotePhysicalErrors: 'port_rcv_remote_physical_errors',
  PortRcvSwitchRelayErrors: 'port_rcv_switch_relay_errors',
  PortXmitDiscards: 'port_xmit_discards',
  PortXmitConstraintErrors: 'port_xmit_constraint_errors',
  PortRcvConstraintErrors: 'port_rcv_constraint_errors',
  LocalLinkIntegrityErrors: 'local_link_integrity_errors',
  ExcessiveBufferOverrunErrors: 'excessive_buffer_overrun_errors',
  VL15Dropped: 'VL15_dropped',
  PortXmitData: 'port_xmit_data',
  PortRcvData: 'port_rcv_data',
  PortXmitPkts: 'port_xmit_packets',
  PortRcvPkts: 'port_rcv_packets',
  PortXmitWait: 'port_xmit_wait',
};

/** The value at which each narrow raw counter sticks. */
export const CEILINGS = new Map(
  (Object.keys(PORT_COUNTERS) as StandardCounter[]).flatMap((field) => {
    const ceiling = BigInt.asUintN(PORT_COUNTERS[field][1], -1n);
    return rawNamesOf(field).map((name) => [name, ceiling] as const);
  }),
);

function rawNamesOf(field: StandardCounter): string[] {
  const file = STANDARD_FILES[field];
  return [`PortCounters.${field}`, ...(file ? [`counters/${file}`] : [])];
}

/** One way to get a common counter: the sum of some raw ones, times a unit. */
export interface Source {
  readonly terms: readonly string[];
  readonly unit: bigint;
}

function standard(field: StandardCounter, unit = 1n): Source[] {
  return [`PortCountersExtended.${field}`, ...rawNamesOf(field)].map((name) => ({ terms: [name], unit }));
}

/** `a+b` is a sum. */
function driver(...choices: string[]): Source[] {
  return choices.map((sum) => ({ terms: sum.split('+').map((file) => `hw_counters/${file}`), unit: 1n }));
}

/** InfiniBand counts data in 4-byte words, whatever the link's width. */
const WORD = 4n;

/** The first source that a port has is used. The files decide, not the driver's name: drivers gain counters. */
const SOURCES: Readonly<Record<keyof Counters, readonly Source[]>> = {
  bytesSent: [...standard('PortXmitData', WORD), ...driver('tx_bytes', 'sent_bytes', 'ip4OutOctets+ip6OutOctets')],
  bytesReceived: [...standard('PortRcvData', WORD), ...driver('rx_bytes', 'rcvd_bytes', 'ip4InOctets+ip6InOctets')],
  packetsSent: [...standard('PortXmitPkts'), ...driver('tx_pkts', 'sent_pkts', 'ip4OutPkts+ip6OutPkts')],
  packetsReceived: [...standard('PortRcvPkts'), ...driver('rx_pkts', 'rcvd_pkts', 'ip4InPkts+ip6InPkts')],
  sendErrors: driver('tx_roce_errors', 'send_err', 'ip4OutNoRoutes+ip6OutNoRoutes'),
  receiveErrors: [...standard('PortRcvErrors'), ...driver('rx_roce_errors', 'ip4InTruncatedPkts+ip6InTruncatedPkts')],
  sendDiscards: [...standard('PortXmitDiscards'), ...driver('tx_roce_discards')],
  receiveDiscards: driver('rx_roce_discards', 'rx_drops', 'ip4InDiscards+ip6InDiscards'),
  sendWaitTicks: standard('PortXmitWait'),
  symbolErrors: standard('SymbolErrorCounter'),
  linkRecoveries: standard('LinkErrorRecoveryCounter'),
  linkDowns: [...standard('LinkDownedCounter'), ...driver('link_downed')],
  duplicateRequests: driver('duplicate_request', 'dup_req'),
  outOfSequenceRequests: driver('out_of_sequence', 'out_of_seq_request', 'oos_drop_count'),
};

/** Each common counter that these raw ones provide, with where it comes from. */
export function sourcesIn(raw: Readonly<Record<string, bigint>>): [keyof Counters, Source][] {
  return (Object.keys(SOURCES) as (keyof Counters)[]).flatMap((name) => {
    const source = SOURCES[name].find(({ terms }) => terms.every((term) => term in raw));
    return source ? [[name, source] satisfies [keyof Counters, Source]] : [];
  });
}
