// The links of a device and thread share completion queues, which the scheduler of the verbs polls in its rounds.
import { type CompletionQueue, type Completions, type Device, type Reaper, reapNow, scheduleReap } from '../../verbs';

/** Hardware pins a queue's entries, so each new queue is only as deep as the others together, within these bounds. */
const MIN_QUEUE_DEPTH = 1024;
const MAX_QUEUE_DEPTH = 65_536;

/** What a request is for. It is the low bits of its ID, and the rest is its link's number. */
export const enum Purpose {
  Receive = 0,
  Send = 1,
  Probe = 2,
  Mask = 3,
}

export interface Completer {
  /** It must not run users' code, since that could poll. */
  complete(purpose: Purpose, completions: Completions, index: number): void;
}

/** By their numbers. */
const links: (Completer | undefined)[] = [];
const freeNumbers: number[] = [];
const pumps = new WeakMap<Device, Set<Pump>>();

/** Returns the ID to which the link adds each request's purpose. */
export function registerLink(link: Completer): number {
  const number = freeNumbers.pop() ?? links.length;
  links[number] = link;
  return number << 2;
}

/** Only once the queue pair is closed, since that drops its completions. */
export function unregisterLink(id: number, queue: CompletionQueue): void {
  links[id >> 2] = undefined;
  freeNumbers.push(id >> 2);
  // A queue that its last link has left is closed, unless it is the device's first, which the next link would need.
  if (queue.closed || queue.available < queue.depth) return;
  const [first] = pumps.get(queue.device) ?? [];
  if (first?.queue !== queue) queue.close();
}

/** Takes a queue's completions to their links. It never keeps the process alive; their connections do. */
class Pump implements Reaper {
  scheduled = false;
  private asleep = false;

  constructor(readonly queue: CompletionQueue) {
    queue.onWake = () => {
      this.asleep = false;
      reapNow(this);
    };
    scheduleReap(this);
  }

  get needsReaping(): boolean {
    return !this.asleep && !this.queue.closed;
  }

  reap(sleep: boolean): boolean {
    if (this.queue.closed) return false;
    const completions = sleep ? this.queue.pollOrSleep() : this.queue.poll();
    const { count } = completions;
    if (sleep) this.asleep = count === 0;
    for (let index = 0; index < count; index++) {
      const id = completions.id(index);
      links[id >> 2]?.complete(id & Purpose.Mask, completions, index);
    }
    return count > 0;
  }
}

/** Takes in what has arrived for a device's links while the event loop was busy. */
export function catchUp(device: Device): void {
  for (const pump of pumps.get(device) ?? []) while (pump.reap(false));
}

/** A queue with room for one more link of this depth. */
export function sharedQueueOf(device: Device, linkDepth: number): CompletionQueue {
  const all = pumps.get(device) ?? new Set();
  pumps.set(device, all);
  let total = 0;
  for (const pump of all) {
    if (pump.queue.closed) all.delete(pump);
    else if (pump.queue.available >= linkDepth) return pump.queue;
    else total += pump.queue.depth;
  }
  const wanted = Math.max(Math.min(total, MAX_QUEUE_DEPTH), MIN_QUEUE_DEPTH, linkDepth);
  const depth = Math.min(wanted, device.limits.maxCompletionQueueDepth);
  const queue = device.createCompletionQueue({ mode: 'manual', depth });
  all.add(new Pump(queue));
  return queue;
}
