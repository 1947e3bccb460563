/** What can stand in a line, though only in one at a time. */
export interface Standing {
  line?: object;
  ahead?: this;
  behind?: this;
}

/** First in, first out, and any item can leave early. No step allocates, or depends on the length. */
export class Line<Item extends Standing> {
  size = 0;
  first: Item | undefined = undefined;
  private last: Item | undefined = undefined;

  /** An item that stands in it already keeps its place. */
  add(item: Item): void {
    if (item.line === this) return;
    item.line = this;
    item.ahead = this.last;
    if (this.size++ === 0) this.first = item;
    else (this.last as Item).behind = item;
    this.last = item;
  }

  take(): Item | undefined {
    const { first } = this;
    if (first !== undefined) this.remove(first);
    return first;
  }

  /** Returns whether it was in the line. */
  remove(item: Item): boolean {
    const { line, ahead, behind } = item;
    if (line !== this) return false;
    if (item === this.first) this.first = behind;
    if (item === this.last) this.last = ahead;
    if (ahead !== undefined) ahead.behind = behind;
    if (behind !== undefined) behind.ahead = ahead;
    item.line = item.ahead = item.behind = undefined;
    this.size--;
    return true;
  }
}
