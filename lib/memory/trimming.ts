// Memory that only makes work faster is given back when it goes unused, or when locked memory is short.
import { clearInterval, setInterval } from '../support';

const INTERVAL = 1000;

export interface Trimmable {
  /** Gives back what has not been used since the last call, or with `isShort`, all that it can. */
  trim(isShort: boolean): void;
}

const holders = new Set<Trimmable>();
/** Runs only while there are any. */
let timer: NodeJS.Timeout | undefined;

/** The budget says here whether any thread of the process has run short. */
export const shortage = { isOn: (): boolean => false };

export function trimAll(isShort: boolean): void {
  for (const holder of [...holders]) holder.trim(isShort);
}

export function startTrimming(holder: Trimmable): void {
  holders.add(holder);
  timer ??= setInterval(() => trimAll(shortage.isOn()), INTERVAL).unref();
}

export function stopTrimming(holder: Trimmable): void {
  if (!holders.delete(holder) || holders.size > 0) return;
  clearInterval(timer);
  timer = undefined;
}
