// Every wait for a peer ends by a time limit or a signal, and every retry backs off, in the ways of this file.
import { onAbort } from './abort';
import { abortError, socketError } from './errors';
import { clearTimeout, nextTurn, setTimeout } from './timers';

export interface TimeLimit {
  /** Milliseconds. Without it there is no limit. */
  timeout?: number;
  signal?: AbortSignal;
}

/** The error of a timeout, or for the usual one, the name of what it limits. */
type Lateness = string | (() => Error);

const LONGEST_PAUSE = 2000;

/** Calls `giveUp` with an `ETIMEDOUT` when the time is up, or with an AbortError when the signal fires. */
export class Deadline {
  private readonly timer: NodeJS.Timeout | undefined;
  private readonly stopListening: () => void;

  constructor({ timeout, signal }: TimeLimit, lateness: Lateness, giveUp: (error: Error) => void) {
    const expire = (error: Error): void => {
      this.cancel();
      giveUp(error);
    };
    const lateError = (): Error =>
      typeof lateness === 'string'
        ? socketError('ETIMEDOUT', `${lateness} did not finish within ${timeout} ms.`)
        : lateness();
    this.timer = timeout === undefined ? undefined : setTimeout(() => expire(lateError()), timeout);
    this.stopListening = onAbort(signal, () => expire(abortError(signal as AbortSignal)));
  }

  /** Lets the process end before it. */
  unref(): this {
    this.timer?.unref();
    return this;
  }

  cancel(): void {
    clearTimeout(this.timer);
    this.stopListening();
  }
}

/** Runs steps that take a signal, and rejects with the deadline's error if that ends them, or the reason of `lifetime`. */
export async function withDeadline<Result>(
  limit: TimeLimit,
  lateness: Lateness,
  steps: (signal: AbortSignal) => Promise<Result>,
  lifetime?: AbortSignal,
): Promise<Result> {
  if (limit.signal?.aborted) throw abortError(limit.signal);
  lifetime?.throwIfAborted();
  const attempt = new AbortController();
  const stopListening = onAbort(lifetime, () => attempt.abort(lifetime?.reason));
  // Whether the process stays alive is up to what the steps wait for.
  const deadline = new Deadline(limit, lateness, (error) => attempt.abort(error)).unref();
  try {
    return await steps(attempt.signal);
  } catch (error) {
    throw attempt.signal.aborted ? attempt.signal.reason : error;
  } finally {
    deadline.cancel();
    stopListening();
  }
}

/** Waits for a step that cannot be cancelled, unless the signal fires first. */
export function unlessAborted<Result>(step: Promise<Result>, signal: AbortSignal | undefined): Promise<Result> {
  return new Promise((resolve, reject) => {
    if (signal?.aborted) reject(abortError(signal));
    const stopListening = onAbort(signal, () => reject(abortError(signal as AbortSignal)));
    step.then(resolve, reject).finally(stopListening);
  });
}

/** Calls back after a silence, unless it is cancelled. What arrived while this process was busy is seen first. */
export function afterSilence(milliseconds: number, callback: () => void): () => void {
  let cancelled = false;
  const expire = async (): Promise<void> => {
    await nextTurn();
    await nextTurn();
    if (!cancelled) callback();
  };
  const timer = setTimeout(expire, milliseconds).unref();
  return () => {
    cancelled = true;
    clearTimeout(timer);
  };
}

/** Resolves after so many milliseconds, or at the signal. */
export function pause(timeout: number, signal: AbortSignal): Promise<unknown> {
  return new Promise((resolve) => new Deadline({ timeout, signal }, 'The pause', resolve));
}

/** Pauses before another attempt, twice as long after each failure. Chance keeps a server's clients apart. */
export function backOff(firstPause: number, failures: number, signal: AbortSignal): Promise<unknown> {
  const longest = Math.min(firstPause * 2 ** failures, LONGEST_PAUSE);
  return pause(longest * (1 - Math.random() / 2), signal);
}

/** Repeats an attempt for as long as `mayRetry` says so, and the signal has not fired. */
export async function retrying<Result>(
  firstPause: number,
  signal: AbortSignal,
  attempt: () => Promise<Result>,
  mayRetry: (error: Error, earlierFailures: number) => boolean,
): Promise<Result> {
  for (let failures = 0; ; failures++) {
    try {
      return await attempt();
    } catch (error) {
      if (signal.aborted || !mayRetry(error as Error, failures)) throw error;
    }
    await backOff(firstPause, failures, signal);
    signal.throwIfAborted();
  }
}
