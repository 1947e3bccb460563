// What links have to do next. All of a thread's links share one tick, and a round allocates nothing.
import * as support from '../../support';

const { nextTick, nextTurn } = support;

/** A link's place in one of the two lines. */
export class Chore {
  next: Chore | undefined = undefined;
  waiting = false;

  constructor(readonly run: () => void) {}
}

class Line {
  length = 0;
  private first: Chore | undefined = undefined;
  private last: Chore | undefined = undefined;

  add(chore: Chore): void {
    if (chore.waiting) return;
    chore.waiting = true;
    if (this.length++ === 0) this.first = chore;
    else this.last!.next = chore;
    this.last = chore;
  }

  take(): Chore {
    const chore = this.first!;
    this.first = chore.next;
    if (--this.length === 0) this.last = undefined;
    chore.next = undefined;
    chore.waiting = false;
    return chore;
  }
}

const notices = new Line();
const flushes = new Line();
const postponed = new Line();
let scheduled = false;
let postponing = false;

function schedule(): void {
  if (scheduled) return;
  scheduled = true;
  nextTick(runAgenda);
}

/** For a chore that runs the user's code. */
export function scheduleNotice(chore: Chore): void {
  if (postponing) return postponed.add(chore);
  notices.add(chore);
  schedule();
}

/**
 * Runs an action whose notices wait for the event loop's next turn. If the user's code could cause notices for the next
 * tick, and those ran more of that code, busy sockets would keep timers and other I/O from ever getting a turn.
 */
export function postponingNotices(action: () => void): void {
  const before = postponed.length;
  postponing = true;
  try {
    action();
  } finally {
    postponing = false;
    if (before === 0 && postponed.length > 0) void nextTurn().then(releaseNotices);
  }
}

function releaseNotices(): void {
  while (postponed.length > 0) scheduleNotice(postponed.take());
}

/** For a chore that posts. It waits for the code that is running, so that its writes share frames. */
export function scheduleFlush(chore: Chore): void {
  flushes.add(chore);
  schedule();
}

export function runFlushes(): void {
  while (flushes.length > 0) flushes.take().run();
}

/** Promises a call of `runAgenda` before the next tick, which spares scheduling one. */
export function openAgenda(): void {
  scheduled = true;
}

export function runAgenda(): void {
  scheduled = true;
  let current: Chore | undefined;
  try {
    for (let count = notices.length; count > 0; count--) {
      (current = notices.take()).run();
      current = undefined;
      runFlushes();
    }
  } finally {
    // A listener threw. If the process lives on, so must this link and the others.
    if (current !== undefined) notices.add(current);
    runFlushes();
    scheduled = false;
    if (notices.length > 0) schedule();
  }
}
