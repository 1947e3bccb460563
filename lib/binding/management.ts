import { loadAddon } from './load';

/** A local InfiniBand port, as libibumad sees it. */
export interface ManagementPortDescription {
  readonly device: string;
  readonly port: number;
  readonly state: number;
  readonly lid: number;
  readonly gid: Buffer;
  readonly managerLid: number;
  readonly managerServiceLevel: number;
  readonly pkeys: Uint16Array;
}

/** Where a datagram goes, and for how long the kernel accepts a reply to it. */
export interface Envelope {
  readonly managementClass: number;
  readonly classVersion: number;
  readonly lid: number;
  readonly serviceLevel: number;
  readonly pkeyIndex: number;
  readonly lifetimeMilliseconds: number;
}

/** A non-zero `status` marks one of this process's own requests, handed back undelivered. */
export type DatagramListener = (datagram: Buffer, status: number) => void;

/** This thread's use of a port. It hears the replies to every thread of the process. */
export interface ManagementPort {
  /** Unique across the threads of the process. */
  nextTransactionId(): number;
  send(envelope: Envelope, datagram: Buffer): void;
  close(): void;
}

interface ManagementFunctions {
  describeManagementPort(device: string, port: number): ManagementPortDescription;
  openManagementPort(device: string, port: number, listener: DatagramListener): object;
  sendManagementDatagram(handle: object, envelope: Envelope, datagram: Buffer): void;
  closeManagementPort(handle: object): void;
  nextManagementTransactionId(): number;
}

/** What is left out, libibumad chooses: it prefers an active InfiniBand port. */
export function describeManagementPort(device = '', port = 0): ManagementPortDescription {
  return loadAddon<ManagementFunctions>().describeManagementPort(device, port);
}

export function openManagementPort(device: string, port: number, listener: DatagramListener): ManagementPort {
  const addon = loadAddon<ManagementFunctions>();
  const handle = addon.openManagementPort(device, port, listener);
  return {
    nextTransactionId: addon.nextManagementTransactionId,
    send: (envelope, datagram) => addon.sendManagementDatagram(handle, envelope, datagram),
    close: () => addon.closeManagementPort(handle),
  };
}
