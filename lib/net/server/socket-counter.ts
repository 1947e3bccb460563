import { NO_STATS } from '../../transport';
import type { Socket, Traffic } from '../socket';

/** A server's `stats()`. The traffic is that of all its sockets, the closed ones too. */
export interface ServerStats extends Traffic {
  /** How many sockets are open. */
  connections: number;
  /** How many of those are on TCP. */
  tcpConnections: number;
  /** How many sockets it has had. */
  totalConnections: number;
  /** The RDMA devices of the open sockets. */
  devices: string[];
}

export type Counted = Pick<Socket, 'stats'> & { once(name: 'close', listener: () => void): unknown };

function addTo(sum: Traffic, traffic: Traffic): void {
  for (const name of Object.keys(sum) as (keyof Traffic)[]) sum[name] += traffic[name];
}

/** Keeps count of a server's sockets. */
export class SocketCounter {
  /** How many are about to be handed over. They count, so that handshakes which finish together cannot pass a limit. */
  private expected = 0;
  private total = 0;
  private readonly open = new Set<Counted>();
  private readonly ofClosed: Traffic = { bytesRead: 0, bytesWritten: 0, ...NO_STATS };

  constructor(private readonly onFewer: () => void) {}

  get count(): number {
    return this.open.size + this.expected;
  }

  async expect(arrival: Promise<void>, onArrived: () => void): Promise<void> {
    this.expected++;
    try {
      await arrival;
      onArrived();
    } finally {
      this.expected--;
      this.onFewer();
    }
  }

  add(socket: Counted): void {
    this.open.add(socket);
    this.total++;
    socket.once('close', () => {
      this.open.delete(socket);
      addTo(this.ofClosed, socket.stats());
      this.onFewer();
    });
  }

  stats(): ServerStats {
    const all = [...this.open].map((socket) => socket.stats());
    const traffic = { ...this.ofClosed };
    for (const each of all) addTo(traffic, each);
    return {
      connections: all.length,
      tcpConnections: all.filter(({ transport }) => transport === 'tcp').length,
      totalConnections: this.total,
      devices: [...new Set(all.flatMap(({ device }) => device ?? []))],
      ...traffic,
    };
  }
}
