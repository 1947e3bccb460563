// Limits a server's handshakes, in such a way that clients who say nothing cannot keep the others out.
import type { ConnectionRequest, Listener } from '../../cm';
import { afterSilence, onAbort, type Origin } from '../../support';
import { socketError } from '../protocol';

/** Milliseconds that a handshake keeps its place while it waits for its client. */
const PLACE_TIME = 1000;
/** So many handshakes may wait without a place. Past that, the one that has waited longest is ended. */
const MAX_PLACELESS = 1024;

/** One client's handshake, from its arrival until it has been answered. */
export class PendingHandshake {
  private readonly ending = new AbortController();
  /** Fires when the server closes, or needs the room for another client. */
  readonly signal: AbortSignal = this.ending.signal;
  private hasPlace = false;
  private finished = false;
  private stopTimer: (() => void) | undefined = undefined;

  constructor(private readonly all: Handshakes) {}

  /** Runs the application's step. It keeps its place for that, however long it takes. */
  async ask<Result>(step: () => Result): Promise<Awaited<Result>> {
    if (!this.hasPlace) await this.takePlace();
    this.signal.throwIfAborted();
    this.stopTimer?.();
    try {
      return await step();
    } finally {
      this.startTimer();
    }
  }

  /** Ends the handshake that has been silent for longest, which frees its memory, and says whether there was one. */
  makeRoom(): boolean {
    const oldest = [...this.all.placeless].find((other) => other !== this);
    if (oldest === undefined) return false;
    this.all.placeless.delete(oldest);
    oldest.end(socketError('ETIMEDOUT', 'The client was silent in its handshake, and another needed the room.'));
    return true;
  }

  end(reason: Error): void {
    this.ending.abort(reason);
  }

  async takePlace(): Promise<void> {
    await this.all.takePlace(this.signal);
    this.all.placeless.delete(this);
    this.hasPlace = true;
    this.startTimer();
  }

  goWithoutPlace(): void {
    this.leavePlace();
    if (this.all.placeless.size >= MAX_PLACELESS) this.makeRoom();
    this.all.placeless.add(this);
  }

  finish(): void {
    this.finished = true;
    this.stopTimer?.();
    this.leavePlace();
    this.all.placeless.delete(this);
  }

  private startTimer(): void {
    if (!this.finished) this.stopTimer = afterSilence(PLACE_TIME, () => this.goWithoutPlace());
  }

  private leavePlace(): void {
    if (this.hasPlace) this.all.leavePlace();
    this.hasPlace = false;
  }
}

type Steps = (handshake: PendingHandshake) => Promise<void>;

/** The handshakes that a server has under way on one transport. */
export class Handshakes {
  /** Those that wait for a client who is silent, the oldest first. */
  readonly placeless = new Set<PendingHandshake>();
  /** Only while no place is free. */
  private readonly waiting = new Set<() => void>();

  constructor(
    private freePlaces: number,
    private readonly origin: Origin,
    private readonly closing: AbortSignal,
  ) {}

  /** Takes a listener's requests until it closes. While no place is free, they wait in its backlog. */
  async serve(
    listener: Listener,
    steps: (request: ConnectionRequest, handshake: PendingHandshake) => Promise<void>,
    onError: (error: Error, request: ConnectionRequest) => void,
  ): Promise<void> {
    for await (const request of listener) {
      const handshake = new PendingHandshake(this);
      await handshake.takePlace();
      void this.run(handshake, () => steps(request, handshake))
        .catch((error: Error) => onError(error, request))
        .finally(() => request.reject());
    }
  }

  /** For TCP, whose connections cannot be left in a backlog. Each takes a place only once it has spoken. */
  start(steps: Steps): Promise<void> {
    const handshake = new PendingHandshake(this);
    handshake.goWithoutPlace();
    return this.run(handshake, steps);
  }

  takePlace(signal: AbortSignal): Promise<void> {
    return new Promise((resolve, reject) => {
      signal.throwIfAborted();
      if (this.freePlaces > 0) {
        this.freePlaces--;
        return resolve();
      }
      const take = (): void => {
        stopListening();
        resolve();
      };
      const stopListening = onAbort(signal, () => {
        this.waiting.delete(take);
        reject(signal.reason);
      });
      this.waiting.add(take);
    });
  }

  leavePlace(): void {
    const [next] = this.waiting;
    if (this.waiting.delete(next)) next();
    else this.freePlaces++;
  }

  /** It rejects with the cause of a failure, unless that is the closing of the server. */
  private async run(handshake: PendingHandshake, steps: Steps): Promise<void> {
    const { closing } = this;
    const stopListening = onAbort(closing, () => handshake.end(closing.reason));
    try {
      if (!closing.aborted) await this.origin.run(() => steps(handshake));
    } catch (error) {
      if (!closing.aborted) throw handshake.signal.aborted ? handshake.signal.reason : error;
    } finally {
      stopListening();
      handshake.finish();
    }
  }
}
