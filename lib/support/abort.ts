import { addAbortListener } from 'node:events';
import { types } from 'node:util';

const fired = new WeakMap<AbortSignal, { reason: unknown }>();
const watched = new WeakMap<AbortSignal, { callbacks: Set<() => void>; listening: Disposable }>();

/**
 * Calls back on abort, and returns the way to stop listening. A signal gets one listener however many operations
 * share it, since Node warns of a leak past ten. It loses that with the last of them, since Node holds on to a
 * timeout's signal for as long as it has a listener.
 */
export function onAbort(signal: AbortSignal | undefined, callback: () => void): () => void {
  if (signal === undefined) return () => {};
  let watch = watched.get(signal);
  if (watch === undefined) {
    const callbacks = new Set<() => void>();
    const fire = (): void => {
      fired.set(signal, { reason: signal.reason });
      callbacks.forEach((each) => each());
    };
    watch = { callbacks, listening: addAbortListener(signal, fire) };
    watched.set(signal, watch);
  }
  const { callbacks, listening } = watch;
  callbacks.add(callback);
  return () => {
    if (!callbacks.delete(callback) || callbacks.size > 0) return;
    watched.delete(signal);
    listening[Symbol.dispose]();
  };
}

/** Why a signal that `onAbort` watches has aborted, if it has. Unlike asking the signal, this runs nobody's code. */
export function abortOf(signal: AbortSignal): { reason: unknown } | undefined {
  if (types.isProxy(signal)) return fired.get(signal);
  const { prototype } = AbortSignal;
  return Reflect.get(prototype, 'aborted', signal) ? { reason: Reflect.get(prototype, 'reason', signal) } : undefined;
}
