import { createHash } from 'node:crypto';
import type { ConnectionRequest } from '../../cm';
import { Recent } from '../../support';
import { ANY_WORKER, decodeHello, encodeRedirect } from '../protocol';

/** What is not a hello is left for the server to judge. */
function affinityOf({ privateData }: ConnectionRequest): number | undefined {
  try {
    return decodeHello(privateData).affinity;
  } catch {
    return undefined;
  }
}

/** Spreads clients over the workers, which it knows by their ports. */
export class Roster {
  private ports: number[];
  private turn = 0;
  /** So that a worker who arrives in the middle of a group's dial does not split it. */
  private readonly assigned = new Recent<number, number>(60_000, 4096);

  constructor(private readonly ownPort: number) {
    this.ports = [ownPort];
  }

  add(port: number): void {
    this.ports.push(port);
  }

  remove(port: number): void {
    this.ports = this.ports.filter((other) => other !== port);
  }

  /** Returns whether the request was sent to another worker. */
  redirect(request: ConnectionRequest): boolean {
    const affinity = affinityOf(request);
    if (affinity === undefined || this.ports.length === 0) return false;
    const port = affinity === ANY_WORKER ? this.ports[this.turn++ % this.ports.length] : this.portFor(affinity);
    if (port !== this.ownPort) request.reject(encodeRedirect(port));
    return port !== this.ownPort;
  }

  /** The worker with the highest hash, so that one who comes or goes moves only its own share. */
  private portFor(affinity: number): number {
    const earlier = this.assigned.get(affinity);
    if (earlier !== undefined && this.ports.includes(earlier)) return earlier;
    const ranks = this.ports.map((port) => createHash('sha256').update(`${affinity} ${port}`).digest().readUInt32BE());
    const port = this.ports[ranks.indexOf(Math.max(...ranks))];
    this.assigned.set(affinity, port);
    return port;
  }
}
