import type { FeatureName } from './features';

/** Reliable connected, unreliable connected, or unreliable datagram. */
export type QueuePairType = 'rc' | 'uc' | 'ud';

export interface Transport {
  /** Its ibv_qp_type. */
  readonly code: number;
  /** What a device needs for it. */
  readonly feature: FeatureName;
  /** Whether it has one peer. Otherwise each send names its own, and fits in one packet. */
  readonly connected: boolean;
  /** Whether requests are acknowledged, and so can be retried and answered. */
  readonly reliable: boolean;
}

/** A row for each type of queue pair. The table of operations says which of them each operation runs on. */
export const TRANSPORTS: Record<QueuePairType, Transport> = {
  rc: { code: 2, feature: 'send', connected: true, reliable: true },
  uc: { code: 3, feature: 'unreliableConnection', connected: true, reliable: false },
  ud: { code: 4, feature: 'unreliableDatagram', connected: false, reliable: false },
};

export const QUEUE_PAIR_TYPES = Object.keys(TRANSPORTS) as QueuePairType[];
