// Finds the best pair of cards that answers, without waiting for those that do not.
import { isLackOfRoom } from '../../memory';
import { abortError, afterSilence, Deferred, onAbort, type RdmaError, Recent } from '../../support';
import { isRouteFailure } from '../../verbs';
import { type CardWait, type ClientMeeting, describePair, type Pair } from '../meeting';
import { type Dialing, RdmaDial, silentPairError, type SkippedPair } from './dial-rdma';
import { isFinal } from './refusals';

/** Milliseconds that a pair has to itself. On iWARP the server's program must answer too, and not only its card. */
const HEAD_START = 25;
const IWARP_HEAD_START = 250;

/** Why a pair has not answered lately. Such a pair is tried last. */
const silences = new Recent<string, Error>(30_000, 1024);

function keyOf({ local, localGid, remote, remoteGid }: Pair): string {
  return `${local.name} ${localGid.gid} ${remote.gids[remoteGid].gid}`;
}

export const knownSilence = (pair: Pair): Error | undefined => silences.get(keyOf(pair));

/** Whether another pair could do better. A lack of memory or a server's no holds for them all. */
function isOfPair(error: RdmaError): boolean {
  const isRefusal = error.code === 'ECONNREFUSED' && error.reason !== undefined;
  const holdsForAll = isLackOfRoom(error) || ['EAGAIN', 'EMFILE', 'ERR_RDMA_PROTOCOL'].includes(error.code);
  return !isFinal(error) && !isRefusal && !holdsForAll;
}

/** Any other failure may be over in a moment. */
const isSilence = (error: RdmaError): boolean => isRouteFailure(error) || error.code === 'ERR_RDMA_NO_ROUTE';

export interface Winner {
  dial: RdmaDial;
  pair: Pair;
  skippedPairs: SkippedPair[];
}

export class PairRace {
  private readonly outcome = new Deferred<Winner>();
  private readonly order: Pair[];
  /** The attempts that are under way, in the order of their start. */
  private readonly running = new Map<Pair, AbortController>();
  private readonly failures: Error[] = [];
  private started = 0;
  private isOver = false;
  private stopWaiting: (() => void) | undefined = undefined;

  /** With `patience`, it gives up so many milliseconds after the last pair has turned out to be slow. */
  constructor(
    private readonly meeting: ClientMeeting,
    private readonly pairs: Pair[],
    private readonly dialing: Dialing,
    private readonly patience: number | undefined,
  ) {
    this.order = pairs.toSorted((first, second) => Number(!!knownSilence(first)) - Number(!!knownSilence(second)));
  }

  async run(): Promise<Winner> {
    const { signal } = this.dialing;
    signal.throwIfAborted();
    const stopListening = onAbort(signal, () => this.fail(abortError(signal)));
    this.startNext();
    return this.outcome.promise.finally(stopListening);
  }

  private startNext(): void {
    if (this.isOver) return;
    const pair = this.order.at(this.started);
    if (pair !== undefined) return void this.attempt(pair);
    if (this.running.size === 0) return this.fail(this.failures[0]);
    if (this.patience !== undefined) this.stopWaiting ??= afterSilence(this.patience, () => this.giveUp());
  }

  private async attempt(pair: Pair): Promise<void> {
    const attempt = new AbortController();
    const number = ++this.started;
    this.running.set(pair, attempt);
    const onCards: CardWait = (step) => {
      const headStart = pair.local.kind === 'iwarp' ? IWARP_HEAD_START : HEAD_START;
      return step.finally(afterSilence(headStart, () => this.started === number && this.startNext()));
    };
    const over = { meeting: this.meeting, pair, onCards };
    const dial = new RdmaDial({ ...this.dialing, signal: attempt.signal, over, progress: undefined });
    try {
      await dial.reach();
      if (this.isOver) dial.abandon();
      else this.win(pair, dial);
    } catch (error) {
      this.running.delete(pair);
      if (this.isOver) return;
      if (this.meeting.closed || !isOfPair(error as RdmaError)) return this.fail(error as Error);
      if (isSilence(error as RdmaError)) silences.set(keyOf(pair), error as Error);
      this.failures.push(error as Error);
      this.startNext();
    }
  }

  private win(pair: Pair, dial: RdmaDial): void {
    for (const other of this.running.keys()) {
      if (other === pair) break;
      silences.set(keyOf(other), silentPairError(other));
    }
    silences.delete(keyOf(pair));
    const skippedPairs = this.pairs.flatMap((other) => {
      const error = knownSilence(other);
      return error === undefined ? [] : [{ ...describePair(other), error }];
    });
    this.running.delete(pair);
    this.end();
    this.outcome.resolve({ dial, pair, skippedPairs });
  }

  private giveUp(): void {
    const silent = [...this.running.keys()];
    // On iWARP it may be the server's program that is slow, and the next connection should not suffer for that.
    for (const pair of silent) if (pair.local.kind !== 'iwarp') silences.set(keyOf(pair), silentPairError(pair));
    this.fail(this.failures[0] ?? silentPairError(silent[0]));
  }

  private fail(error: Error): void {
    this.end();
    this.outcome.reject(error);
  }

  private end(): void {
    this.isOver = true;
    this.stopWaiting?.();
    for (const attempt of this.running.values()) attempt.abort();
  }
}
