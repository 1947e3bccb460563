import { portFrom } from '../../cm';
import { duration, oneOf } from '../../support';
import { devicesFrom } from '../meeting';

/** What carries a connection's bytes. */
export type Transport = 'rdma' | 'tcp';

/** Chooses between RDMA and TCP. */
export interface TransportOptions {
  /** `'auto'` makes a server take both, and a client prefer RDMA. The default is `'rdma'`. */
  transport?: Transport | 'auto';
  /**
   * The port for RDMA, if it is not `port`. iWARP shares TCP's ports, so there `'auto'` uses RDMA only with this. With
   * `setup: 'tcp'` it is the TCP port for set-up, which leaves `port` to plain clients.
   */
  rdmaPort?: number | string;
  /**
   * How the two sides find each other; both need the same. The default, `'cm'`, takes an IP address of the card. With
   * `'tcp'` they meet at any address that TCP reaches, and pair their cards by themselves.
   */
  setup?: 'cm' | 'tcp';
  /** With `setup: 'tcp'`: the only devices to use, such as `'mlx5_0'`, or with a port, `'mlx5_0:1'`. */
  devices?: readonly string[] | string;
}

/** Chooses between RDMA and TCP, for a client. */
export interface FallbackOptions extends TransportOptions {
  /** With `'auto'`: milliseconds without an answer by RDMA until TCP is tried as well. The default is 1,000. */
  fallbackDelay?: number;
}

export const TRANSPORT_OPTIONS = ['transport', 'rdmaPort', 'setup', 'devices'] as const;
export const FALLBACK_OPTIONS = [...TRANSPORT_OPTIONS, 'fallbackDelay'] as const;

export interface Choice {
  transport: Transport | 'auto';
  rdmaPort: number | undefined;
  fallbackDelay: number;
  setup: 'cm' | 'tcp';
  devices: string[] | undefined;
}

export function choiceFrom({ transport, rdmaPort, fallbackDelay, setup, devices }: FallbackOptions): Choice {
  const choice: Choice = {
    transport: oneOf('transport', transport ?? 'rdma', ['rdma', 'tcp', 'auto']),
    rdmaPort: rdmaPort === undefined ? undefined : portFrom('rdmaPort', rdmaPort),
    fallbackDelay: duration('fallbackDelay', fallbackDelay ?? 1000),
    setup: oneOf('setup', setup ?? 'cm', ['cm', 'tcp']),
    devices: devicesFrom(devices),
  };
  if (choice.setup === 'tcp' || devices === undefined) return choice;
  throw new TypeError("devices needs setup: 'tcp'. With rdma_cm, host and localAddress choose the device.");
}

/** Whether TCP at the service's port is plain, and not the set-up protocol. */
export function hasPlainPort({ setup, rdmaPort }: Choice, port: number): boolean {
  return setup === 'cm' || (rdmaPort !== undefined && (rdmaPort === 0 || rdmaPort !== port));
}

/** Refuses what only rdma_cm can do. */
export function requireCm({ setup }: Choice, features: Record<string, unknown>): void {
  const name = Object.keys(features).find((each) => features[each] !== undefined);
  if (setup === 'tcp' && name !== undefined) throw new TypeError(`${name} cannot go with setup: 'tcp'.`);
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
