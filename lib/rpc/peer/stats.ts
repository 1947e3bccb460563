import type { RailStats, Session } from '../session';

/** What is under way with one peer, or with all of a server's. */
export interface Workload {
  /** This side's calls and streams that wait for their turn, for their end, or for it to reconnect. */
  outgoingCalls: number;
  /** The peer's calls that this side has not answered. */
  incomingCalls: number;
  /** This side's reads and writes that have not settled. */
  transfers: number;
  /** The leases to the peer that have not ended. */
  leases: number;
  /** The bytes that those cover. `pinnedMemory` has all that is pinned. */
  lentBytes: number;
}

/** Counts that only grow. */
export interface Totals {
  /** This side's calls and streams that the peer has answered, with a failure or not. */
  callsMade: number;
  /** The peer's that this side has answered. */
  callsServed: number;
  /** The encoded bytes of the arguments, results and items that this side has begun to send. */
  bytesSent: number;
  /** The same of those that have begun to arrive. */
  bytesReceived: number;
  /** What this side's `read` has moved. */
  bytesRead: number;
  /** What this side's `write` has moved. */
  bytesWritten: number;
  /** What the peer has read from this side's leases. It is the peer's word, and up to half a second late. */
  bytesReadByPeer: number;
  /** The same for what it has written to them. */
  bytesWrittenByPeer: number;
}

/** A peer's `stats()`. They start afresh when it reconnects. */
export interface PeerStats extends Workload, Totals {
  /** In the order of the client's `hosts`. */
  rails: RailStats[];
}

/** A server's `stats()`. They add up its peers, and the totals those that have closed too. */
export interface ServerStats extends Workload, Totals {
  /** How many are connected. */
  peers: number;
  /** How many of those are on TCP. */
  tcpPeers: number;
  /** How many it has admitted. */
  totalPeers: number;
  /** What counts against `maxBufferedBytes`. */
  bufferedBytes: number;
}

export const NO_WORKLOAD: Workload = { outgoingCalls: 0, incomingCalls: 0, transfers: 0, leases: 0, lentBytes: 0 };

export const NO_TOTALS: Totals = {
  ...{ callsMade: 0, callsServed: 0, bytesSent: 0, bytesReceived: 0 },
  ...{ bytesRead: 0, bytesWritten: 0, bytesReadByPeer: 0, bytesWrittenByPeer: 0 },
};

export function workloadOf({ caller, callee, transfers, lender }: Session): Workload {
  return {
    outgoingCalls: caller.count,
    incomingCalls: callee.count,
    transfers: [...transfers.all].filter(({ isOwn }) => !isOwn).length,
    leases: lender.count,
    lentBytes: lender.lentBytes,
  };
}

export function totalsOf({ caller, callee, writer, bytesReceived, borrower, lender }: Session): Totals {
  return {
    callsMade: caller.resultsTaken,
    callsServed: callee.resultsWritten,
    bytesSent: writer.totalBytes,
    bytesReceived,
    bytesRead: borrower.bytesRead,
    bytesWritten: borrower.bytesWritten,
    bytesReadByPeer: lender.bytesReadByPeer,
    bytesWrittenByPeer: lender.bytesWrittenByPeer,
  };
}

export function sumOf<Counts extends Record<keyof Counts, number>>(first: Counts, second: Counts): Counts {
  const sum = { ...first };
  for (const name of Object.keys(sum) as (keyof Counts)[]) (sum[name] as number) += second[name];
  return sum;
}
