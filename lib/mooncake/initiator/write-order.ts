import { Deferred, type OnOutcome, Queue, type QueueItem } from '../../support';

interface Write extends QueueItem {
  readonly number: number;
}

interface Follower extends QueueItem {
  /** It follows the writes up to this one. */
  readonly last: number;
  readonly turn: Deferred;
}

/** Lets notifications follow the writes that were under way, at a cost that does not depend on how many those are. */
export class WriteOrder {
  private count = 0;
  /** Both are in the order of their numbers. */
  private readonly writes = new Queue<Write>();
  private readonly followers = new Queue<Follower>();

  /** Gives what must be called when the write settles. */
  begin(): OnOutcome {
    const write = { number: ++this.count };
    this.writes.add(write);
    return (error) => (error === undefined ? this.remove(write) : this.fail(write, error as Error));
  }

  /** Resolves once the writes that are under way have, and rejects if one of them does. */
  async follow(): Promise<void> {
    if (this.writes.size === 0) return;
    const turn = new Deferred();
    this.followers.add({ last: this.count, turn });
    await turn.promise;
  }

  private fail(write: Write, error: Error): void {
    const { followers } = this;
    for (let follower; (follower = followers.last) !== undefined && follower.last >= write.number;) {
      followers.remove(follower);
      follower.turn.reject(error);
    }
    this.remove(write);
  }

  private remove(write: Write): void {
    const { writes, followers } = this;
    writes.remove(write);
    const oldest = writes.first?.number ?? Infinity;
    while ((followers.first?.last ?? Infinity) < oldest) followers.take()?.turn.resolve();
  }
}
