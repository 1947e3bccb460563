// The real clocks. A user's tests may fake the global ones, and the library must go on working, as node:net does.
import { scheduler } from 'node:timers/promises';
import { runInThisContext } from 'node:vm';

/** Under jest this module's own globals are a sandbox's, whose timers may be fake from the start. */
const real = runInThisContext('globalThis') as typeof globalThis;

export const { clearInterval, clearTimeout, queueMicrotask, setInterval, setTimeout } = real;
export const { nextTick } = real.process;

export function sleep(milliseconds: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

/** Milliseconds on a clock that never goes back. */
export const now: () => number = real.performance.now.bind(real.performance);

/** Resolves once timers and I/O have had a turn. Unlike `setImmediate`, no library of fake timers replaces this. */
export function nextTurn(): Promise<void> {
  return scheduler.yield();
}
