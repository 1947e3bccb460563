// Decides which connections make up each group. It knows nothing of RDMA, so that it can be tested in any order.
import { randomBytes } from 'node:crypto';
import {
  abortError,
  Deadline,
  Deferred,
  ignore,
  onAbort,
  quote,
  type RdmaError,
  retrying,
  socketError,
  stateError,
} from '../../support';
import { type Link, RefusalCode } from '../../transport';
import type { ChannelRequest, Stamp } from './channel-header';

export interface Channel {
  readonly link: Pick<Link, 'down' | 'isOpen' | 'abort'>;
}

/** A channel that a peer has dialed, and that waits for its verdict. */
export interface Offer<Member> {
  request: ChannelRequest;
  channel: Member;
  accept(stamp: Stamp): Promise<void>;
  refuse(code: number, reason: string): void;
}

export interface GroupPlan<Member, Group> {
  id: string;
  count: number;
  timeout: number;
  signal?: AbortSignal;
  /** Whether to wait for a peer that is not listening yet. */
  waitsForListener: boolean;
  dial(request: ChannelRequest, signal: AbortSignal): Promise<{ channel: Member; stamp: Stamp }>;
  build(channels: Member[]): Group;
}

interface OpenGroup<Member, Group> {
  channels: Member[];
  /** The peer's dials up to this one are over. */
  peer: Stamp;
  group: Promise<Group>;
}

interface Attempt<Member, Group> {
  plan: GroupPlan<Member, Group>;
  result: Promise<Group>;
  finish(outcome: Promise<Group>): void;
}

/** How many channels may wait for the rest of their groups. */
export const MAX_WAITING_CHANNELS = 256;
const FIRST_PAUSE = 100;
const PASSING_FAILURES = ['ECONNREFUSED', 'ECONNRESET', 'ETIMEDOUT'];

function lateError(id: string, lastFailure?: Error): Error {
  const message = `The group ${quote(id)} did not complete in time. ${lastFailure?.message ?? ''}`.trimEnd();
  return socketError('ETIMEDOUT', message, lastFailure);
}

/** A second caller waits for the first one's attempt, but within its own limits. */
function joining<Group>(result: Promise<Group>, plan: GroupPlan<unknown, Group>): Promise<Group> {
  return new Promise<Group>((resolve, reject) => {
    const deadline = new Deadline(plan, () => lateError(plan.id), reject);
    result.then(resolve, reject).finally(() => deadline.cancel());
  });
}

/**
 * A dial is all the channels of one try. It is judged only once all of it has arrived, and as a whole, so the order of
 * arrival cannot matter and a group never mixes two dials.
 */
export class Coordinator<Member extends Channel, Group> {
  private sequence = 0n;
  private readonly openGroups = new Map<string, OpenGroup<Member, Group>>();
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
  open(plan: GroupPlan<Member, Group>): Promise<Group> {
    const { id, count, signal } = plan;
    if (signal?.aborted) return Promise.reject(abortError(signal));
    const open = this.openGroups.get(id);
    const intact = open?.channels.every((channel) => channel.link.isOpen) ? open : undefined;
    const attempt = this.attempts.get(id);
    const known = attempt?.plan.count ?? intact?.channels.length ?? count;
    if (known !== count) return Promise.reject(stateError(`The group ${quote(id)} has ${known} channels already.`));
    if (attempt !== undefined) return joining(attempt.result, plan);
    return intact?.group ?? this.attempt(plan);
  }

  offer(offer: Offer<Member>): void {
    const { request } = offer;
    const { peer } = this.openGroups.get(request.group) ?? {};
    if (peer?.instance === request.instance && request.sequence <= peer.sequence) {
      return offer.refuse(RefusalCode.Retry, 'The request is stale.');
    }
    const dial = this.waitingFor(request.group).filter(
      (other) => other.request.instance === request.instance && other.request.sequence === request.sequence,
    );
    if (dial.some((other) => other.request.count !== request.count)) {
      return offer.refuse(RefusalCode.Protocol, 'The channels disagree on the size of their group.');
    }
    if (dial.some((other) => other.request.channel === request.channel)) {
      return offer.refuse(RefusalCode.Retry, 'The request is a duplicate.');
    }
    if (dial.push(offer) === request.count) return this.judge(dial);
    if (this.held.size >= MAX_WAITING_CHANNELS)
      return offer.refuse(RefusalCode.Busy, 'Too many groups are incomplete.');
    this.waiting.add(offer);
    this.held.add(offer);
    void offer.channel.link.down.then(() => [this.waiting, this.held].forEach((offers) => offers.delete(offer)));
  }

  /** Gives up on the groups that are being opened. */
  cancel(reason: Error): void {
    for (const attempt of this.attempts.values()) attempt.finish(Promise.reject(reason));
  }

  private waitingFor(id: string): Offer<Member>[] {
    return [...this.waiting].filter(({ request, channel }) => request.group === id && channel.link.isOpen);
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
    if (request.instance === this.instance)
      return this.refuse(dial, RefusalCode.Application, 'A server dialed itself.');
    if (attempt !== undefined && attempt.plan.count !== request.count) {
      return this.refuse(dial, RefusalCode.Application, `This side wants ${attempt.plan.count} channels.`);
    }
    if (attempt !== undefined && this.instance > request.instance) {
      return this.refuse(dial, RefusalCode.Retry, "The dials crossed, and the other side's goes first.");
    }

    for (const offer of dial) this.waiting.delete(offer);
    const channels = dial.sort((a, b) => a.request.channel - b.request.channel).map(({ channel }) => channel);
    const stamp = { instance: this.instance, sequence: this.sequence };
    const accepting = dial.map((offer) => offer.accept(stamp).then(() => this.held.delete(offer)));
    const group = Promise.all(accepting).then(() =>
      attempt === undefined ? this.welcome(request.group, channels) : attempt.plan.build(channels),
    );
    group.catch((error: Error) => channels.forEach((channel) => channel.link.abort(error)));
    this.establish(request.group, { channels, peer: request, group });
  }

  private establish(id: string, open: OpenGroup<Member, Group>): void {
    const replaced = socketError('ECONNRESET', `The group ${quote(id)} was opened anew. The peer may have restarted.`);
    for (const channel of this.openGroups.get(id)?.channels ?? []) channel.link.abort(replaced);
    this.openGroups.set(id, open);
    this.refuse(this.waitingFor(id), RefusalCode.Retry, 'Another dial has opened the group.');
    this.attempts.get(id)?.finish(open.group);
    void Promise.all(open.channels.map(({ link }) => link.down)).then(
      () => this.openGroups.get(id) === open && this.openGroups.delete(id),
    );
  }

  private attempt(plan: GroupPlan<Member, Group>): Promise<Group> {
    const { id } = plan;
    const result = new Deferred<Promise<Group> | Group>();
    const finished = new AbortController();
    let lastFailure: Error | undefined;
    const finish = (outcome: Promise<Group>): void => {
      this.attempts.delete(id);
      deadline.cancel();
      finished.abort();
      result.resolve(outcome);
    };
    const fail = (error: Error): void => {
      if (!finished.signal.aborted) finish(Promise.reject(error));
    };
    const mayRetry = (error: Error): boolean => {
      const { code } = error as RdmaError;
      lastFailure = error;
      return code === 'EAGAIN' || (plan.waitsForListener && PASSING_FAILURES.includes(code));
    };
    const deadline = new Deadline(plan, () => lateError(id, lastFailure), fail);
    const attempt = { plan, result: result.promise as Promise<Group>, finish };
    this.attempts.set(id, attempt);
    retrying(FIRST_PAUSE, finished.signal, () => this.dial(plan, finished.signal), mayRetry).catch(fail);
    return attempt.result;
  }

  private async dial(plan: GroupPlan<Member, Group>, finished: AbortSignal): Promise<void> {
    const { id, count } = plan;
    const dialing = new AbortController();
    const { signal } = dialing;
    const stopListening = onAbort(finished, () => dialing.abort());
    const shared = { instance: this.instance, sequence: ++this.sequence, group: id, count };
    const dials = Array.from({ length: count }, (_, channel) => plan.dial({ ...shared, channel }, signal));
    try {
      const answers = await Promise.all(dials);
      if (signal.aborted) throw abortError(signal);
      const channels = answers.map(({ channel }) => channel);
      this.establish(id, { channels, peer: answers[0].stamp, group: Promise.resolve(plan.build(channels)) });
    } catch (error) {
      dialing.abort();
      for (const each of dials) each.then(({ channel }) => channel.link.abort(error as Error), ignore);
      throw error;
    } finally {
      stopListening();
    }
  }
}
