import { portFrom } from '../../cm';
import { duration, oneOf } from '../../support';

/** What carries a connection's bytes. */
export type Transport = 'rdma' | 'tcp';

/** Chooses between RDMA and TCP. */
export interface TransportOptions {
  /** `'auto'` makes a server take both, and a client prefer RDMA. The default is `'rdma'`. */
  transport?: Transport | 'auto';
  /** The port for RDMA, if it is not `port`. iWARP shares TCP's ports, so there `'auto'` uses RDMA only with this. */
  rdmaPort?: number | string;
}

/** Chooses between RDMA and TCP, for a client. */
export interface FallbackOptions extends TransportOptions {
  /** With `'auto'`: milliseconds without an answer by RDMA until TCP is tried as well. The default is 1,000. */
  fallbackDelay?: number;
}

export const TRANSPORT_OPTIONS = ['transport', 'rdmaPort'] as const;
export const FALLBACK_OPTIONS = [...TRANSPORT_OPTIONS, 'fallbackDelay'] as const;

export interface Choice {
  transport: Transport | 'auto';
  rdmaPort: number | undefined;
  fallbackDelay: number;
}

export function choiceFrom({ transport, rdmaPort, fallbackDelay }: FallbackOptions): Choice {
  return {
    transport: oneOf('transport', transport ?? 'rdma', ['rdma', 'tcp', 'auto']),
    rdmaPort: rdmaPort === undefined ? undefined : portFrom('rdmaPort', rdmaPort),
    fallbackDelay: duration('fallbackDelay', fallbackDelay ?? 1000),
  };
}

/** Refuses what only RDMA can carry, since TCP would silently go without it. */
export function requireRdma(transport: Choice['transport'], features: Record<string, unknown>): void {
  const name = Object.keys(features).find((each) => features[each] !== undefined);
  if (transport === 'rdma' || name === undefined) return;
  throw new TypeError(`Plain TCP would bypass ${name}, so it cannot go with transport '${transport}'. Use 'rdma'.`);
}

/** The port that a transport uses, given the service's. */
export function portFor<Port>(transport: Transport, { rdmaPort }: Choice, port: Port): Port | number {
  return transport === 'rdma' ? (rdmaPort ?? port) : port;
}
