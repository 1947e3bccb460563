// Decides which connections make up each group. It knows nothing of RDMA, so that it can be tested in any order.
import { randomBytes } from 'node:crypto';
import { abortError, clearTimeout, onAbort, type RdmaError, setTimeout, stateError } from '../../support';
import { type ChannelRequest, quote, Refusal, socketError, type Stamp } from '../protocol';

export interface Channel {
  /** Resolves when the connection is gone. */
  readonly down: Promise<void>;
  readonly isOpen: boolean;
  abort(reason: Error): void;
}

/** A channel that a peer has dialed, and that waits for its verdict. */
export interface Offer<Member> {
  request: ChannelRequest;
  channel: Member;
  accept(stamp: Stamp): Promise<void>;
  refuse(code: number, reason: string): void;
}

export interface Opening<Member, Group> {
  id: string;
  count: number;
  timeout: number;
  signal?: AbortSignal;
  /** Whether to wait for a peer that is not listening yet. */
  patient: boolean;
  dial(request: ChannelRequest, signal: AbortSignal): Promise<{ channel: Member; stamp: Stamp }>;
  build(channels: Member[]): Group;
}

interface Standing<Member, Group> {
  channels: Member[];
  /** The peer's dials up to this one are over. */
  peer: Stamp;
  group: Promise<Group>;
}

interface Attempt<Member, Group> {
  opening: Opening<Member, Group>;
  result: Promise<Group>;
  finish(outcome: Promise<Group>): void;
}

/** How many channels may wait for the rest of their groups. */
export const MAX_WAITING_CHANNELS = 256;
const FIRST_RETRY_DELAY = 100;
const MAX_RETRY_DELAY = 2000;
const PASSING_FAILURES = ['ECONNREFUSED', 'ECONNRESET', 'ETIMEDOUT'];

function lateError(id: string, lastFailure?: Error): Error {
  const message = `The group ${quote(id)} did not complete in time. ${lastFailure?.message ?? ''}`.trimEnd();
  return socketError('ETIMEDOUT', message, lastFailure);
}

/** A second caller waits for the first one's attempt, but within its own limits. */
function joining<Group>(result: Promise<Group>, { id, timeout, signal }: Opening<unknown, Group>): Promise<Group> {
  let release!: () => void;
  return new Promise<Group>((resolve, reject) => {
    const timer = setTimeout(() => reject(lateError(id)), timeout);
    const stopListening = onAbort(signal, () => reject(abortError(signal as AbortSignal)));
    release = () => (clearTimeout(timer), stopListening());
    result.then(resolve, reject);
  }).finally(release);
}

/**
 * A dial is all the channels of one try. It is judged only once all of it has arrived, and as a whole, so the order of
 * arrival cannot matter and a group never mixes two dials.
 */
export class Coordinator<Member extends Channel, Group> {
  private sequence = 0n;
  private readonly standing = new Map<string, Standing<Member, Group>>();
  private readonly attempts = new Map<string, Attempt<Member, Group>>();
  /** The offers of dials that are not whole yet. Their handshakes' time limit brings them down. */
  private readonly waiting = new Set<Offer<Member>>();
  /** Those, and the ones whose verdict the peer has not taken yet. */
  private readonly held = new Set<Offer<Member>>();

  /** `welcome` gets the groups that a peer has opened and this side has not asked for. */
  constructor(
    private readonly welcome: (id: string, channels: Member[]) => Group,
    private readonly instance = randomBytes(8).readBigUInt64BE(),
  ) {}

  /** Resolves with the one group of this ID, whichever side's dial made it. */
  open(opening: Opening<Member, Group>): Promise<Group> {
    const { id, count, signal } = opening;
    if (signal?.aborted) return Promise.reject(abortError(signal));
    const standing = this.standing.get(id);
    const intact = standing?.channels.every((channel) => channel.isOpen) ? standing : undefined;
    const attempt = this.attempts.get(id);
    const known = attempt?.opening.count ?? intact?.channels.length ?? count;
    if (known !== count) return Promise.reject(stateError(`The group ${quote(id)} has ${known} channels already.`));
    if (attempt !== undefined) return joining(attempt.result, opening);
    return intact?.group ?? this.attempt(opening);
  }

  offer(offer: Offer<Member>): void {
    const { request } = offer;
    const { peer } = this.standing.get(request.group) ?? {};
    if (peer?.instance === request.instance && request.sequence <= peer.sequence) {
      return offer.refuse(Refusal.Retry, 'The request is stale.');
    }
    const dial = this.waitingFor(request.group).filter(
      (other) => other.request.instance === request.instance && other.request.sequence === request.sequence,
    );
    if (dial.some((other) => other.request.count !== request.count)) {
      return offer.refuse(Refusal.Protocol, 'The channels disagree on the size of their group.');
    }
    if (dial.some((other) => other.request.channel === request.channel)) {
      return offer.refuse(Refusal.Retry, 'The request is a duplicate.');
    }
    if (dial.push(offer) === request.count) return this.judge(dial);
    if (this.held.size >= MAX_WAITING_CHANNELS) return offer.refuse(Refusal.Busy, 'Too many groups are incomplete.');
    this.waiting.add(offer);
    this.held.add(offer);
    void offer.channel.down.then(() => [this.waiting, this.held].forEach((offers) => offers.delete(offer)));
  }

  /** Gives up on the groups that are being opened. */
  cancel(reason: Error): void {
    for (const attempt of this.attempts.values()) attempt.finish(Promise.reject(reason));
  }

  private waitingFor(id: string): Offer<Member>[] {
    return [...this.waiting].filter(({ request, channel }) => request.group === id && channel.isOpen);
  }

  private refuse(offers: Offer<Member>[], code: number, reason: string): void {
    for (const offer of offers) {
      this.waiting.delete(offer);
      offer.refuse(code, reason);
    }
  }

  private judge(dial: Offer<Member>[]): void {
    const { request } = dial[0];
    const attempt = this.attempts.get(request.group);
    if (request.instance === this.instance) return this.refuse(dial, Refusal.Application, 'A server dialed itself.');
    if (attempt !== undefined && attempt.opening.count !== request.count) {
      return this.refuse(dial, Refusal.Application, `This side wants ${attempt.opening.count} channels.`);
    }
    if (attempt !== undefined && this.instance > request.instance) {
      return this.refuse(dial, Refusal.Retry, "The dials crossed, and the other side's goes first.");
    }

    for (const offer of dial) this.waiting.delete(offer);
    const channels = dial.sort((a, b) => a.request.channel - b.request.channel).map(({ channel }) => channel);
    const stamp = { instance: this.instance, sequence: this.sequence };
    const accepting = dial.map((offer) => offer.accept(stamp).then(() => this.held.delete(offer)));
    const group = Promise.all(accepting).then(() =>
      attempt === undefined ? this.welcome(request.group, channels) : attempt.opening.build(channels),
    );
    group.catch((error: Error) => channels.forEach((channel) => channel.abort(error)));
    this.establish(request.group, { channels, peer: request, group });
  }

  private establish(id: string, standing: Standing<Member, Group>): void {
    const replaced = socketError('ECONNRESET', `The group ${quote(id)} was opened anew. The peer may have restarted.`);
    for (const channel of this.standing.get(id)?.channels ?? []) channel.abort(replaced);
    this.standing.set(id, standing);
    this.refuse(this.waitingFor(id), Refusal.Retry, 'Another dial has opened the group.');
    this.attempts.get(id)?.finish(standing.group);
    void Promise.all(standing.channels.map(({ down }) => down)).then(
      () => this.standing.get(id) === standing && this.standing.delete(id),
    );
  }

  private attempt(opening: Opening<Member, Group>): Promise<Group> {
    const { id, signal } = opening;
    let dialing: AbortController;
    let retry: NodeJS.Timeout | undefined;
    let lastFailure: Error | undefined;
    let settle!: (outcome: Promise<Group>) => void;
    const result = new Promise<Group>((resolve) => (settle = resolve));

    const finish = (outcome: Promise<Group>): void => {
      this.attempts.delete(id);
      clearTimeout(timer);
      clearTimeout(retry);
      stopListening();
      dialing.abort();
      settle(outcome);
    };
    const timer = setTimeout(() => finish(Promise.reject(lateError(id, lastFailure))), opening.timeout);
    const stopListening = onAbort(signal, () => finish(Promise.reject(abortError(signal as AbortSignal))));

    const tryOnce = (delay: number): void => {
      const current = (dialing = new AbortController());
      this.dial(opening, current.signal).catch((error: RdmaError) => {
        if (current.signal.aborted) return;
        current.abort();
        lastFailure = error;
        const passing = error.code === 'EAGAIN' || (opening.patient && PASSING_FAILURES.includes(error.code));
        if (passing) retry = setTimeout(tryOnce, delay, Math.min(delay * 2, MAX_RETRY_DELAY));
        else finish(Promise.reject(error));
      });
    };
    this.attempts.set(id, { opening, result, finish });
    tryOnce(FIRST_RETRY_DELAY);
    return result;
  }

  private async dial(opening: Opening<Member, Group>, signal: AbortSignal): Promise<void> {
    const { id, count } = opening;
    const shared = { instance: this.instance, sequence: ++this.sequence, group: id, count };
    const dials = Array.from({ length: count }, (_, channel) => opening.dial({ ...shared, channel }, signal));
    try {
      const answers = await Promise.all(dials);
      if (signal.aborted) throw abortError(signal);
      const channels = answers.map(({ channel }) => channel);
      this.establish(id, { channels, peer: answers[0].stamp, group: Promise.resolve(opening.build(channels)) });
    } catch (error) {
      for (const each of dials) each.then(({ channel }) => channel.abort(error as Error)).catch(() => {});
      throw error;
    }
  }
}
