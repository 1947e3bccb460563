import { now } from './timers';

/** Remembers each value for a while. When it is full, the oldest goes. */
export class Recent<Key, Value> {
  private readonly entries = new Map<Key, { value: Value; expires: number }>();

  constructor(
    private readonly lifetime: number,
    private readonly capacity: number,
  ) {}

  get(key: Key): Value | undefined {
    const entry = this.entries.get(key);
    return entry !== undefined && now() < entry.expires ? entry.value : undefined;
  }

  set(key: Key, value: Value): void {
    this.delete(key);
    if (this.entries.size >= this.capacity) this.delete(this.entries.keys().next().value as Key);
    this.entries.set(key, { value, expires: now() + this.lifetime });
  }

  delete(key: Key): void {
    this.entries.delete(key);
  }
}
