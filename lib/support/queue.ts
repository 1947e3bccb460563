/** What can wait in a queue, though only in one at a time. The fields are the queue's. */
export interface QueueItem {
  queue?: object;
  ahead?: this;
  behind?: this;
}

/** First in, first out, and any item can leave early. No step allocates, or depends on the length. */
export class Queue<Item extends QueueItem> {
  size = 0;
  first: Item | undefined = undefined;
  last: Item | undefined = undefined;

  /** An item that waits in it already keeps its place. */
  add(item: Item): void {
    if (item.queue === this) return;
    item.queue = this;
    item.ahead = this.last;
    if (this.last === undefined) this.first = item;
    else this.last.behind = item;
    this.last = item;
    this.size++;
  }

  take(): Item | undefined {
    const { first } = this;
    if (first !== undefined) this.remove(first);
    return first;
  }

  takeAll(): Item[] {
    return Array.from({ length: this.size }, () => this.take() as Item);
  }

  /** Returns whether it was in the queue. */
  remove(item: Item): boolean {
    const { queue, ahead, behind } = item;
    if (queue !== this) return false;
    if (ahead === undefined) this.first = behind;
    else ahead.behind = behind;
    if (behind === undefined) this.last = ahead;
    else behind.ahead = ahead;
    item.queue = item.ahead = item.behind = undefined;
    this.size--;
    return true;
  }
}
