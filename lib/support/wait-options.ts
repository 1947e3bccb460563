import { abortError, socketError } from './errors';
import { duration, optionalSignal } from './validate';

/** How long to wait. By default there is no limit. */
export interface WaitOptions {
  /** Milliseconds after which it rejects with `ETIMEDOUT`. With 0 it does so at once. */
  timeout?: number;
  /** Makes it reject with an `AbortError`. */
  signal?: AbortSignal;
}

export const WAIT_OPTIONS = ['timeout', 'signal'];

/** Checks the two options. It throws if the signal has fired already, or there is no time. */
export function checkWaitOptions({ timeout, signal }: WaitOptions): void {
  if (timeout !== undefined) duration('timeout', timeout);
  if (optionalSignal(signal)?.aborted) throw abortError(signal as AbortSignal);
  if (timeout === 0) throw socketError('ETIMEDOUT', 'The timeout is 0, so there is no time left.');
}
