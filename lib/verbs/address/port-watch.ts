import { addon } from '../../binding';
import { now, RdmaError } from '../../support';
import type { OpenDevice } from '../device';
import { ipv4Of } from './gid';
import { type GidEntry, type Port, rereadPort } from './port';

/** Milliseconds between looks for the device's events. Changing an address takes longer. */
const EVENT_INTERVAL = 1;
/** A new MTU has no event, so a port is also read again at this age. */
const MAX_AGE = 1000;

/** A port as it is now, cheap enough to ask for with each datagram. */
export class PortWatch {
  private changes = -1;
  private lookedAt = -Infinity;
  private readAt = -Infinity;

  constructor(
    readonly device: OpenDevice,
    private port: Port,
  ) {}

  get current(): Port {
    const time = now();
    if (time - this.lookedAt < EVENT_INTERVAL) return this.port;
    this.lookedAt = time;
    const changed = addon().countPortChanges(this.device.lifetime.handle) !== this.changes;
    return changed || time - this.readAt > MAX_AGE ? this.read() : this.port;
  }

  read(): Port {
    this.changes = addon().countPortChanges(this.device.lifetime.handle);
    this.readAt = now();
    return (this.port = rereadPort(this.device, this.port.number));
  }
}

/** Where a GID stands in a port's table now. An address that is removed and added again can get another index. */
export function findGid(port: Port, { gid, type }: GidEntry): GidEntry | undefined {
  return port.gids.find((entry) => entry.gid === gid && entry.type === type);
}

export function addressRemovedError(device: string, port: number, gid: string, cause?: unknown): RdmaError {
  const message = `The source address ${ipv4Of(gid) ?? gid} has been removed from port ${port} of ${device}. Add it again, or use another.`;
  return new RdmaError('ERR_RDMA_NO_ROUTE', message, { cause });
}
