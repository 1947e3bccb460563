import { abortError, clearTimeout, onAbort, optionalSignal, positiveDuration, setTimeout } from '../../support';
import { lateError } from '../protocol';

/** How long to wait. By default there is no limit. */
export interface WaitOptions {
  /** Milliseconds after which it rejects with `ETIMEDOUT`. */
  timeout?: number;
  /** Makes it reject with an `AbortError`. */
  signal?: AbortSignal;
}

export const WAIT_OPTIONS = ['timeout', 'signal'];

/** Checks the two options. It throws if the signal has fired already. */
export function checkPatience({ timeout, signal }: WaitOptions): void {
  if (timeout !== undefined) positiveDuration('timeout', timeout);
  if (optionalSignal(signal)?.aborted) throw abortError(signal as AbortSignal);
}

/** Calls back when the time is up or the signal fires, and returns the way to stop that. */
export function whenImpatient(what: string, options: WaitOptions, giveUp: (error: Error) => void): () => void {
  const { timeout, signal } = options;
  const timer = timeout === undefined ? undefined : setTimeout(() => giveUp(lateError(what, timeout)), timeout);
  const stopListening = onAbort(signal, () => giveUp(abortError(signal as AbortSignal)));
  return () => {
    clearTimeout(timer);
    stopListening();
  };
}

/** Runs steps that take a signal, under one time limit. If that ends them, it rejects with the reason. */
export async function patiently<Result>(
  what: string,
  options: WaitOptions,
  steps: (signal: AbortSignal) => Promise<Result>,
): Promise<Result> {
  checkPatience(options);
  const attempt = new AbortController();
  const stop = whenImpatient(what, options, (error) => attempt.abort(error));
  try {
    return await steps(attempt.signal);
  } catch (error) {
    throw attempt.signal.aborted ? attempt.signal.reason : error;
  } finally {
    stop();
  }
}

const FIRST_PAUSE = 50;
const LONGEST_PAUSE = 2000;

/** Resolves after so many milliseconds, or at the signal. */
export function pause(timeout: number, signal: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    const stop = whenImpatient('The pause', { timeout, signal }, () => {
      stop();
      resolve();
    });
  });
}

/** Pauses before another attempt. Chance keeps the clients of one server from coming together. */
export function backOff(failures: number, signal: AbortSignal): Promise<void> {
  return pause(Math.min(FIRST_PAUSE * 2 ** failures, LONGEST_PAUSE) * (1 - Math.random() / 2), signal);
}
