// Limits a server's handshakes, in such a way that clients who say nothing cannot keep the others out.
import { afterSilence, Deadline, Deferred, onAbort, socketError } from '../../support';
import type { Link } from '../link';
import { askGate, type Gate } from './gate';

/** Milliseconds that a handshake stays active while it waits for its client. */
const ACTIVE_TIME = 1000;
/** So many handshakes may be idle. Past that, the one that has been idle longest is ended. */
const MAX_IDLE = 1024;

/**
 * The handshakes that a server has under way on one transport. Each is active or idle. An active one is worked on, or
 * has only just spoken to its client. An idle one waits for a client who is silent.
 */
export class Handshakes {
  /** The oldest first. */
  readonly idle = new Set<PendingHandshake>();
  /** Those that wait to become active. There are some only while `spare` is 0. */
  private readonly waiting = new Set<Deferred>();

  /** `spare` is how many more may be active. */
  constructor(private spare: number) {}

  /** Resolves once one more may be active, and counts that one. */
  async enter(signal: AbortSignal): Promise<void> {
    signal.throwIfAborted();
    if (this.spare > 0) return void this.spare--;
    const turn = new Deferred();
    this.waiting.add(turn);
    const stopListening = onAbort(signal, () => this.waiting.delete(turn) && turn.reject(signal.reason));
    await turn.promise.finally(stopListening);
  }

  leave(): void {
    const [next] = this.waiting;
    if (this.waiting.delete(next)) next.resolve();
    else this.spare++;
  }
}

/** One client's handshake, from its arrival until it has been answered. */
export class PendingHandshake {
  private readonly ending = new AbortController();
  /** Fires when its time is up, when the server closes, or when another client needs the room. */
  readonly signal: AbortSignal = this.ending.signal;
  private isActive = false;
  private finished = false;
  private link: Link | undefined = undefined;
  private stopIdleTimer: (() => void) | undefined = undefined;

  constructor(private readonly all: Handshakes) {}

  /** Runs all its steps under one deadline, and rejects with the cause of a failure. */
  async run(timeout: number, closing: AbortSignal, steps: () => Promise<void>): Promise<void> {
    const deadline = new Deadline({ timeout, signal: closing }, 'The handshake', (error) => this.end(error));
    try {
      closing.throwIfAborted();
      await steps();
    } catch (error) {
      // A link that is closing still has a refusal to deliver.
      if (this.link?.isOpen) this.link.abort();
      const wasAborted = this.signal.aborted && (error as Error | undefined)?.cause === this.signal.reason;
      throw wasAborted ? this.signal.reason : error;
    } finally {
      deadline.cancel();
      this.finished = true;
      this.deactivate();
      this.all.idle.delete(this);
    }
  }

  /** Has the link aborted if the handshake is ended. */
  own(link: Link): void {
    this.link = link;
    if (this.signal.aborted) link.abort(this.signal.reason);
  }

  /** Asks the application about its link's client. It stays active for that, however long it takes. */
  async ask(gate: Gate, peerHandshake: Buffer, groupId?: string): Promise<Buffer | string> {
    if (!this.isActive) await this.becomeActive();
    this.signal.throwIfAborted();
    this.stopIdleTimer?.();
    try {
      return await askGate(gate, this.link as Link, peerHandshake, groupId);
    } finally {
      this.startIdleTimer();
    }
  }

  async becomeActive(): Promise<void> {
    await this.all.enter(this.signal);
    this.all.idle.delete(this);
    this.isActive = true;
    this.startIdleTimer();
  }

  becomeIdle(): void {
    this.deactivate();
    if (this.all.idle.size >= MAX_IDLE) this.endOldestIdle();
    this.all.idle.add(this);
  }

  /** Ends the other handshake that has been idle longest, which frees its memory, and says whether there was one. */
  endOldestIdle(): boolean {
    const [first, second] = this.all.idle;
    const oldest = first === this ? second : first;
    if (!this.all.idle.delete(oldest)) return false;
    oldest.end(socketError('ETIMEDOUT', 'The client was silent in its handshake, and another needed the room.'));
    return true;
  }

  private end(reason: Error): void {
    this.ending.abort(reason);
    this.link?.abort(reason);
  }

  private startIdleTimer(): void {
    if (!this.finished) this.stopIdleTimer = afterSilence(ACTIVE_TIME, () => this.becomeIdle());
  }

  private deactivate(): void {
    this.stopIdleTimer?.();
    if (this.isActive) this.all.leave();
    this.isActive = false;
  }
}
