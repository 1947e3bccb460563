// What the process has pinned, by purpose. The counts are in the addon, so they have every thread's part.
import { addon } from '../binding';
import { lockedMemory } from '../verbs';
import { PAGE_BYTES, pinBudget, Use } from './budget';

const PURPOSES = ['connections', 'windows', 'leases', 'memories', 'snapshots', 'landings', 'staging'] as const;
/** The addon's counts before this one are the budget's. */
const FIRST_ACCOUNT = Use.Kept + 1;

export type Purpose = (typeof PURPOSES)[number];

/** From `pinnedMemory`. All figures are bytes, and cover all threads of the process. */
export interface PinnedMemory {
  /** What the kernel counts as pinned. */
  pinnedBytes: number;
  /** The locked-memory limit, which is the budget. It is Infinity where there is none. */
  limitBytes: number;
  /** How much of that is kept for staging. */
  reserveBytes: number;
  /** How many times a connection, a lease or a transfer has had to wait for others to give memory back. */
  shortages: number;
  /** What it is pinned for. */
  byPurpose: {
    /** The least that each socket and each rail of a peer needs. */
    connections: number;
    /** What busy ones have grown by. */
    windows: number;
    /** What is lent to peers, or exposed to Mooncake's. */
    leases: number;
    /** Each Memory that this side transfers from or into. */
    memories: number;
    /** Copies of large values that are being sent. */
    snapshots: number;
    /** Room for large values that are arriving. */
    landings: number;
    /** What transfers of ordinary Buffers are copied through. */
    staging: number;
    /** The rest of `pinnedBytes`: your own regions, the cards' queues, a page for each rpc peer, and Valkey's sockets. */
    other: number;
  };
}

/** Gives what must be called, once, when that is unpinned. */
export function countPinned(purpose: Purpose, length: number): () => void {
  const account = FIRST_ACCOUNT + PURPOSES.indexOf(purpose);
  const bytes = Math.ceil(length / PAGE_BYTES) * PAGE_BYTES;
  addon().addClaimedBytes(account, bytes);
  return () => addon().addClaimedBytes(account, -bytes);
}

function readAccounts(): { pinnedBytes: number; limitBytes: number; shortages: number; counts: number[] } {
  try {
    const counts = PURPOSES.map((_, index) => addon().addClaimedBytes(FIRST_ACCOUNT + index, 0));
    return { ...lockedMemory(), shortages: addon().addShortages(0), counts };
  } catch {
    // A service that falls back to TCP exports the same metrics on a machine that cannot have RDMA.
    return { pinnedBytes: 0, limitBytes: Infinity, shortages: 0, counts: PURPOSES.map(() => 0) };
  }
}

/** What this process has pinned and for what, beside its budget. It reads two files of /proc. */
export function pinnedMemory(): PinnedMemory {
  const { counts, ...kernel } = readAccounts();
  const named = Object.fromEntries(PURPOSES.map((name, index) => [name, counts[index]])) as Record<Purpose, number>;
  const other = Math.max(
    counts.reduce((rest, bytes) => rest - bytes, kernel.pinnedBytes),
    0,
  );
  return { ...kernel, reserveBytes: pinBudget.reserveBytes, byPurpose: { ...named, other } };
}
