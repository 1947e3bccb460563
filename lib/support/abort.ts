import { addAbortListener } from 'node:events';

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
    watch = { callbacks, listening: addAbortListener(signal, () => callbacks.forEach((each) => each())) };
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
