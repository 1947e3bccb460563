import { RdmaError } from '../../support';

/** perftest's. It is TCP there, so the two do not collide on RoCE or InfiniBand. */
export const DEFAULT_PORT = 18515;
export const MAX_DEPTH = 1024;
export const ONLY_LOCAL = 'It serves only its own machine.';
/** One for each of a client's queue pairs, and a few for it to steer by. */
const MAX_CONNECTIONS = 1028;

/** What a server's clients may have together. Its complaints are short, to fit in a rejection. */
export class Capacity {
  private connections = 0;
  private bytes = 0;

  /** `maxTime` is how many milliseconds a connection may last. `onEmpty` is called whenever the last has gone. */
  constructor(
    private readonly maxMemory: number,
    readonly maxTime: number,
    readonly admits: (address: string) => boolean,
    private readonly onEmpty: () => void,
  ) {}

  /** Counts connections with their memory, and gives what must be called when they have ended. */
  claim(bytes: number, connections = 1): () => void {
    if (this.connections + connections > MAX_CONNECTIONS)
      throw new RdmaError('ERR_RDMA_LIMIT', `It takes ${MAX_CONNECTIONS} connections at most.`);
    if (this.bytes + bytes > this.maxMemory) {
      const message = `That size, so many times, is above the server's --max-memory of ${this.maxMemory} bytes.`;
      throw new RdmaError('ERR_RDMA_LIMIT', message);
    }
    return this.add(bytes, connections);
  }

  /** The same for one that another limit has allowed. */
  add(bytes = 0, connections = 1): () => void {
    this.connections += connections;
    this.bytes += bytes;
    return () => {
      this.bytes -= bytes;
      this.connections -= connections;
      if (this.connections === 0) this.onEmpty();
    };
  }
}
