// A thread's one poll loop. Each round posts what the last tick has staged, with one call for each queue, looks for
// completions, and then tells the links of the layers above what has changed.
import { createRing, type FollowUp, FollowUpState } from '../../binding';
import { nextTick, nextTurn } from '../../support';

export interface Stager {
  postStaged(): void;
}

export interface Reaper {
  /** Settles what has completed, and returns whether there was anything. With `sleep`, finding nothing arms it. */
  reap(sleep: boolean): boolean;
  /** Whether it has pending work, and no promise of being woken for it. */
  readonly needsReaping: boolean;
  scheduled: boolean;
}

export interface Notified {
  /** It may run users' code, and so may throw. */
  deliverNotice(): void;
}

/** How many rounds may follow one another before timers and other I/O get a turn. */
const ROUNDS_PER_TURN = 32;

/** A list that keeps its storage, since a round should allocate nothing. */
class Agenda<Item> {
  readonly items: (Item | undefined)[] = [];
  count = 0;

  add(item: Item): void {
    this.items[this.count++] = item;
  }

  take(index: number): Item {
    const item = this.items[index] as Item;
    this.items[index] = undefined;
    return item;
  }
}

const receivers = new Agenda<Stager>();
const senders = new Agenda<Stager>();
const reapers = new Agenda<Reaper>();
const notified = new Agenda<Notified>();
const resolved = Promise.resolve();
const state = { scheduled: false, rounds: 0, settled: false, patient: false };

export const followUp: FollowUp = {
  state: createRing(1),
  round() {
    state.settled = false;
    postAndReap();
    // This is no callback of the event loop's, so users' code must wait for the one that follows.
    if (notified.count > 0) return true;
    finishRound();
    return state.settled || state.scheduled;
  },
  finish() {
    if (notified.count > 0) deliverNotices();
  },
};

/** For a promise that a round settles other than by reaping, or a tick that it queues. */
export function noteSettled(): void {
  state.settled = true;
}

function postAll(stagers: Agenda<Stager>): void {
  for (let index = 0; index < stagers.count; index++) stagers.take(index).postStaged();
  stagers.count = 0;
}

export function postStagedReceives(): void {
  if (receivers.count > 0) postAll(receivers);
}

/** Receives go first, so that a send in the same tick finds its buffer. */
export function postStaged(): void {
  postStagedReceives();
  if (senders.count > 0) postAll(senders);
}

function reapAll(): void {
  const { items, count } = reapers;
  // Nobody spins or sleeps while another queue has results to hand out.
  let progress = notified.count > 0;
  const looksFirst = progress || count > 1;
  for (let index = 0; looksFirst && index < count; index++) progress = items[index]!.reap(false) || progress;
  for (let index = 0; !progress && index < count; index++) progress = items[index]!.reap(true);

  if (progress) noteSettled();

  const total = reapers.count;
  reapers.count = 0;
  for (let index = 0; index < total; index++) {
    const reaper = reapers.take(index);
    reaper.scheduled = reaper.needsReaping;
    if (reaper.scheduled) reapers.add(reaper);
  }
}

/** Those that are scheduled meanwhile wait for the next round, so that the event loop gets its turns. */
function deliverNotices(): void {
  const { count } = notified;
  let index = 0;
  try {
    while (index < count) {
      notified.take(index++).deliverNotice();
      postStaged();
    }
  } finally {
    // If a listener threw and the process lives on, the others get their notices all the same.
    const total = notified.count;
    notified.count = 0;
    while (index < total) notified.add(notified.take(index++));
    finishRound();
  }
}

function postAndReap(): void {
  state.patient = false;
  postStaged();
  reapAll();
}

function round(): void {
  postAndReap();
  if (notified.count > 0) deliverNotices();
  else finishRound();
}

function finishRound(): void {
  state.scheduled = reapers.count + senders.count + receivers.count + notified.count > 0;
  // A tick queued from a microtask runs after all of them, so the work that reactions issue joins the next round.
  if (state.scheduled) void resolved.then(afterReactions);
}

function roundInNewTurn(): void {
  state.rounds = 0;
  round();
}

/** Whether the event loop is due a turn. */
export function budgetSpent(): boolean {
  return ++state.rounds > ROUNDS_PER_TURN;
}

export function renewBudget(): void {
  state.rounds = 0;
}

function scheduleRound(): void {
  if (budgetSpent()) void nextTurn().then(roundInNewTurn);
  else if (followUp.state[0] === FollowUpState.Offered) followUp.state[0] = FollowUpState.Wanted;
  else nextTick(round);
}

/**
 * A tick costs more than all the rest of a round, and waits for every promise reaction, however deep. Only sends,
 * receives and what can be aborted gain from that; plain writes and reads go after the reactions that are due.
 */
function isHasty(): boolean {
  return senders.count > 0 && receivers.count === 0 && !state.patient && followUp.state[0] !== FollowUpState.Offered;
}

function afterReactions(): void {
  if (!isHasty() || state.rounds >= ROUNDS_PER_TURN) return scheduleRound();
  state.rounds++;
  round();
}

function ensureRound(): void {
  if (state.scheduled) return;
  state.scheduled = true;
  if (isHasty()) void resolved.then(afterReactions);
  else scheduleRound();
}

/** Says that what is being staged must wait for the end of the tick. */
export function bePatient(): void {
  state.patient = true;
}

export function schedulePost(stager: Stager, receives: boolean): void {
  (receives ? receivers : senders).add(stager);
  ensureRound();
}

/** The notice comes in a later tick. The caller sees to it that it asks for only one at a time. */
export function scheduleNotice(target: Notified): void {
  notified.add(target);
  bePatient();
  ensureRound();
}

/** The same for a call straight from the event loop, which needs no tick. */
export function noticeNow(target: Notified): void {
  notified.add(target);
  roundNow();
}

function enlist(reaper: Reaper): void {
  if (reaper.scheduled) return;
  reaper.scheduled = true;
  reapers.add(reaper);
}

export function scheduleReap(reaper: Reaper): void {
  enlist(reaper);
  ensureRound();
}

/** For a call straight from the event loop. */
export function reapNow(reaper: Reaper): void {
  enlist(reaper);
  roundNow();
}

function roundNow(): void {
  if (state.scheduled) return;
  state.scheduled = true;
  roundInNewTurn();
}
