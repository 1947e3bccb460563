// The links of a device and thread share completion queues, and so their polls and wake-ups.
import * as support from '../../support';
import type { CompletionQueue, Completions, Device } from '../../verbs';
import { openAgenda, postponingNotices, runAgenda, runFlushes } from './agenda';

const { nextTick, nextTurn } = support;

/** How many receives a link keeps posted, and how many frames it has under way. */
export const FRAME_SLOTS = 16;
/** A frame can take a write and a send, and most are unsignaled, so they keep their places for a while. */
export const SEND_DEPTH = 48;
const DEPTH_PER_LINK = FRAME_SLOTS + SEND_DEPTH;
/** Hardware pins a queue's entries, so each new queue is only as large as the others together. */
const FIRST_QUEUE_LINKS = 16;
const MAX_QUEUE_LINKS = 1024;
/** How many polls may follow one another before timers and other I/O get a turn. */
const ROUNDS_PER_TURN = 16;

/** What a request is for. It is the low bits of its ID, and the rest is its link's seat. */
export const enum Purpose {
  Receive = 0,
  Frame = 1,
  Probe = 2,
  Mask = 3,
}

export interface Completer {
  /** It must not run the user's code, since that could poll. */
  complete(purpose: Purpose, completions: Completions, index: number): void;
}

const seats: (Completer | undefined)[] = [];
const freeSeats: number[] = [];
const pumps = new WeakMap<Device, Set<Pump>>();
const resolved = Promise.resolve();

/** Returns the ID to which the link adds each request's purpose. */
export function takeSeat(completer: Completer): number {
  const seat = freeSeats.pop() ?? seats.length;
  seats[seat] = completer;
  return seat << 2;
}

/** Only once the queue pair is closed, since that drops its completions. */
export function leaveSeat(id: number): void {
  seats[id >> 2] = undefined;
  freeSeats.push(id >> 2);
}

function dispatch(completions: Completions): void {
  for (let index = 0; index < completions.count; index++) {
    const id = completions.id(index);
    seats[id >> 2]?.complete(id & Purpose.Mask, completions, index);
  }
}

/** Takes a queue's completions to their links. It never keeps the process alive; their connections do. */
class Pump {
  private rounds = 0;

  constructor(readonly queue: CompletionQueue) {
    queue.onWake = () => this.wake();
    this.lookSoon();
  }

  catchUp(): void {
    while (!this.queue.closed) {
      const completions = this.queue.poll();
      if (completions.count === 0) return;
      dispatch(completions);
    }
  }

  private wake(): void {
    this.rounds = 0;
    if (this.queue.closed) return;
    openAgenda();
    this.lookSoon();
    try {
      dispatch(this.queue.poll());
    } finally {
      runAgenda();
    }
  }

  /** A microtask comes after the ticks, in which streams write their answers. */
  private readonly lookSoon = (): void => void resolved.then(this.look);

  private readonly look = (): void => {
    runFlushes();
    if (this.queue.closed) return;
    const completions = this.queue.pollOrSleep();
    if (completions.count === 0) return;
    dispatch(completions);
    if (++this.rounds % ROUNDS_PER_TURN === 0) void nextTurn().then(this.look);
    else nextTick(this.lookSoon);
  };
}

/** Takes in what has arrived for a device's links while the event loop was busy. */
export function catchUp(device: Device): void {
  postponingNotices(() => pumps.get(device)?.forEach((pump) => pump.catchUp()));
}

/** A queue with room for one more link. */
export function sharedQueueOf(device: Device): CompletionQueue {
  const all = pumps.get(device) ?? new Set();
  pumps.set(device, all);
  let links = 0;
  for (const pump of all) {
    if (pump.queue.closed) all.delete(pump);
    else if (pump.queue.available >= DEPTH_PER_LINK) return pump.queue;
    else links += pump.queue.depth / DEPTH_PER_LINK;
  }
  const wanted = Math.min(Math.max(links, FIRST_QUEUE_LINKS), MAX_QUEUE_LINKS) * DEPTH_PER_LINK;
  const depth = Math.min(wanted, device.limits.maxCompletionQueueDepth);
  const queue = device.createCompletionQueue({ mode: 'manual', depth });
  all.add(new Pump(queue));
  return queue;
}

/** Closes a queue that its last link has left, unless it is the device's first, which the next link would need. */
export function closeIfSpare(queue: CompletionQueue): void {
  if (queue.closed || queue.available < queue.depth) return;
  const [first] = pumps.get(queue.device) ?? [];
  if (first?.queue !== queue) queue.close();
}
