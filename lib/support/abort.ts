const callbacksBySignal = new WeakMap<AbortSignal, Set<() => void>>();

/**
 * Calls back on abort, and returns the way to stop listening. A signal gets one listener however many operations
 * share it, since Node warns of a leak past ten.
 */
export function onAbort(signal: AbortSignal | undefined, callback: () => void): () => void {
  if (signal === undefined) return () => {};
  let callbacks = callbacksBySignal.get(signal);
  if (callbacks === undefined) {
    const created = (callbacks = new Set());
    callbacksBySignal.set(signal, created);
    signal.addEventListener('abort', () => created.forEach((each) => each()), { once: true });
  }
  callbacks.add(callback);
  return () => callbacks.delete(callback);
}
