import { performance } from 'node:perf_hooks';
import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Driver, Lane, Operation, Rig } from './rig';
import { CREDIT_DEPTH, windowFor } from './protocol';

/** An ID is a lane's index, above these flags. */
const enum Id {
  Timed = 1,
  Credit = 2,
}

const LANE_SHIFT = 2;
/** A loop that always finds completions must still let timers run. */
const POLLS_PER_TURN = 256;

function stage(lane: Lane, operation: Operation, id: number, size: number): void {
  const { local, remote, issued } = lane;
  const { batch } = lane.queuePair;
  if (operation === 'write') batch.write(id, local, 0, size, remote);
  else if (operation === 'send') batch.send(id, local, 0, size);
  else if (operation === 'read') batch.read(id, local, 0, size, remote);
  else if (operation === 'fetchAdd') batch.fetchAdd(id, local, 0, remote, 0, 1n);
  else batch.compareSwap(id, local, 0, remote, 0, BigInt(issued), BigInt(issued + 1));
}

/** Keeps each lane's queue full. One request of each is timed at a time, since reading the clock costs as much. */
export function batchDriver({ completionQueue, lanes, depth }: Rig): Driver {
  const creditWorth = windowFor(depth) / 2;
  lanes.forEach(({ queuePair: { batch } }, index) => {
    for (let count = 0; count < CREDIT_DEPTH; count++) batch.receive((index << LANE_SHIFT) | Id.Credit);
    batch.post();
  });

  return async (operation, size, onSample) => {
    const starts = new Float64Array(lanes.length);
    const toFill = lanes.map((_, index) => index);
    let inFlight = 0;

    const fill = (index: number): void => {
      const lane = lanes[index];
      const { batch } = lane.queuePair;
      const count = Math.min(batch.available, lane.remaining, operation === 'send' ? lane.credits : depth);
      const timed = count > 0 && starts[index] === 0;
      if (timed) starts[index] = performance.now();
      for (let at = 0; at < count; at++, lane.issued++) {
        stage(lane, operation, (index << LANE_SHIFT) | (timed && at === count - 1 ? Id.Timed : 0), size);
      }
      batch.post();
      lane.remaining -= count;
      if (operation === 'send') lane.credits -= count;
      inFlight += count;
    };

    const take = (id: number): void => {
      const index = id >> LANE_SHIFT;
      if (toFill.at(-1) !== index) toFill.push(index);
      if (id & Id.Credit) {
        lanes[index].credits += creditWorth;
        return lanes[index].queuePair.batch.receive(id);
      }
      inFlight--;
      if (id & Id.Timed) {
        onSample(performance.now() - starts[index]);
        starts[index] = 0;
      }
    };

    for (let polls = 1; ; polls++) {
      while (toFill.length > 0) fill(toFill.pop() as number);
      if (inFlight === 0 && lanes.every(({ remaining }) => remaining === 0)) return;
      const done = completionQueue.poll();
      for (let index = 0; index < done.count; index++) {
        if (!done.ok(index)) throw done.error(index);
        take(done.id(index));
      }
      if (done.count === 0) await completionQueue.ready();
      else if (polls % POLLS_PER_TURN === 0) await nextTurn();
    }
  };
}
