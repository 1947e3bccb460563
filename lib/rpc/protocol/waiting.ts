import { abortError, optionalSignal, positiveDuration } from '../../support';

/** How long to wait. By default there is no limit. */
export interface WaitOptions {
  /** Milliseconds after which it rejects with `ETIMEDOUT`. */
  timeout?: number;
  /** Makes it reject with an `AbortError`. */
  signal?: AbortSignal;
}

export const WAIT_OPTIONS = ['timeout', 'signal'];

/** Checks the two options. It throws if the signal has fired already. */
export function checkWaitOptions({ timeout, signal }: WaitOptions): void {
  if (timeout !== undefined) positiveDuration('timeout', timeout);
  if (optionalSignal(signal)?.aborted) throw abortError(signal as AbortSignal);
}
