import { abortError, closedError, Deadline, duration, optionalSignal } from '../support';
import type { QueuePair } from '../verbs';
import { timeoutError } from './failures';
import type { Identifier } from './identifier';

/** Bounds a wait for a peer. */
export interface WaitOptions {
  /** Milliseconds until it fails with `ETIMEDOUT`. The default is 30 seconds; 0 leaves it to the kernel. */
  timeout?: number;
  /** Rejects at once, and frees all that was set up. */
  signal?: AbortSignal;
}

export const WAIT_OPTIONS = ['timeout', 'signal'];
const DEFAULT_TIMEOUT = 30_000;

/** One try at a handshake. Whichever way it fails, what it set up is closed. */
export class Attempt {
  private readonly timeout: number;
  private signal: AbortSignal | undefined;
  private readonly cleanups: ((reason: Error) => void)[] = [];
  private readonly releases: (() => void)[] = [];
  private undoing = false;
  private referenced = true;
  private deadline: Deadline | undefined;
  /** The latest. */
  private identifier: Identifier | undefined;
  private readonly interrupted: Promise<never>;
  private rejectWait: (error: Error) => void = () => {};
  private failure: Error | undefined;

  /** Throws before anything is done if the options are wrong or the signal is aborted. */
  constructor(options: WaitOptions) {
    this.timeout = duration('timeout', options.timeout ?? DEFAULT_TIMEOUT);
    this.signal = optionalSignal(options.signal);
    if (this.signal?.aborted) throw abortError(this.signal);
    this.interrupted = new Promise((_, reject) => (this.rejectWait = reject));
    this.interrupted.catch(() => {});
  }

  /** The kernel needs a positive time for resolving an address or a route. */
  get kernelTimeout(): number {
    return Math.ceil(this.timeout || DEFAULT_TIMEOUT);
  }

  async run<Result>(what: string, steps: () => Promise<Result>): Promise<Result> {
    const limit = { timeout: this.timeout || undefined, signal: this.signal };
    this.deadline = new Deadline(
      limit,
      () => timeoutError(what),
      (error) => this.fail(error),
    );
    try {
      const running = steps();
      // Reading the options may have run the caller's code.
      if (this.signal?.aborted) this.fail(abortError(this.signal));
      return await running;
    } catch (error) {
      this.fail(error as Error);
      throw this.failure;
    } finally {
      this.deadline.cancel();
      this.release();
      // What was set up can outlive this, and must not hold the signal.
      this.signal = this.deadline = undefined;
    }
  }

  /** Waits for a step, unless the attempt fails first. */
  async wait<Result>(step: Result | Promise<Result>): Promise<Result> {
    const result = await Promise.race([step, this.interrupted]);
    if (this.failure !== undefined) throw this.failure;
    return result;
  }

  /** The newest runs first. */
  onFailure(cleanup: (reason: Error) => void): void {
    this.cleanups.push(cleanup);
  }

  /** Lets the process end although it is under way. */
  unref(): void {
    this.referenced = false;
    this.deadline?.unref();
    this.identifier?.keepAlive(false);
  }

  adopt(identifier: Identifier): void {
    this.identifier = identifier;
    identifier.keepAlive(this.referenced);
    identifier.onClosed = (reason) => this.interrupt(reason);
    this.onFailure((reason) => identifier.lifetime.close(reason));
  }

  /** Fails if the queue pair is closed, even while a step waits for something else. */
  dependOn(queuePair: QueuePair): void {
    const onClose = (): void => this.interrupt(undefined);
    queuePair.once('close', onClose);
    this.releases.push(() => queuePair.off('close', onClose));
  }

  /** Closes all that was set up, without failing, so that the next address can be tried. */
  undo(reason: Error): void {
    this.undoing = true;
    try {
      this.release();
      while (this.cleanups.length > 0) this.cleanups.pop()?.(reason);
    } finally {
      this.undoing = false;
    }
  }

  /** Closes an identifier that has served its purpose, without failing. */
  finish(identifier: Identifier): void {
    identifier.onClosed = () => {};
    identifier.lifetime.close();
  }

  private interrupt(reason: Error | undefined): void {
    if (!this.undoing) this.fail(reason ?? closedError('queue pair of the connection being made'));
  }

  private fail(error: Error): void {
    this.failure ??= error;
    this.rejectWait(error);
    this.undo(this.failure);
  }

  private release(): void {
    while (this.releases.length > 0) this.releases.pop()?.();
  }
}
