/** First in, first out, and any item can leave early. Every step takes constant time. */
export class Line<Item> {
  size = 0;
  private readonly items = new Set<Item>();
  /** A set's iterator sees later additions. A new one for each item would walk over all the deleted ones. */
  private cursor: Iterator<Item> | undefined = undefined;
  private head: Item | undefined = undefined;

  get first(): Item | undefined {
    if (this.size === 0) return undefined;
    return (this.head ??= (this.cursor ??= this.items.values()).next().value as Item);
  }

  add(item: Item): void {
    this.size = this.items.add(item).size;
  }

  take(): Item | undefined {
    const { first } = this;
    if (first !== undefined) this.remove(first);
    return first;
  }

  /** Returns whether it was in the line. */
  remove(item: Item): boolean {
    if (!this.items.delete(item)) return false;
    // An iterator that stands still keeps every table that the set has outgrown.
    if (--this.size === 0 || item !== this.head) this.cursor = undefined;
    this.head = undefined;
    return true;
  }
}
