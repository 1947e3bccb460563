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

  /** Counts a connection with its memory, and gives what must be called when that has ended. */
  claim(bytes: number): () => void {
    if (this.connections >= MAX_CONNECTIONS)
      throw new RdmaError('ERR_RDMA_LIMIT', `It has ${MAX_CONNECTIONS} connections already.`);
    if (this.bytes + bytes > this.maxMemory) {
      const message = `That size, so many times, is above the server's --max-memory of ${this.maxMemory} bytes.`;
      throw new RdmaError('ERR_RDMA_LIMIT', message);
    }
    return this.add(bytes);
  }

  /** The same for one that another limit has allowed. */
  add(bytes = 0): () => void {
    this.connections++;
    this.bytes += bytes;
    return () => {
      this.bytes -= bytes;
      this.connections--;
      if (this.connections === 0) this.onEmpty();
    };
  }
}
