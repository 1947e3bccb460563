export interface Listed<Item> {
  previous: Item | undefined;
  next: Item | undefined;
}

/** A queue that an item can also leave from the middle, at once, so that what is aborted is not held. */
export class WaitingList<Item extends Listed<Item>> {
  first: Item | undefined = undefined;
  private last: Item | undefined = undefined;

  add(item: Item): void {
    item.previous = this.last;
    if (this.last === undefined) this.first = item;
    else this.last.next = item;
    this.last = item;
  }

  remove(item: Item): void {
    const { previous, next } = item;
    if (previous === undefined) this.first = next;
    else previous.next = next;
    if (next === undefined) this.last = previous;
    else next.previous = previous;
    item.previous = item.next = undefined;
  }
}
