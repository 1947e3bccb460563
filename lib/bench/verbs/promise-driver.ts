import { performance } from 'node:perf_hooks';
import type { Driver, Lane, Operation, Rig } from './rig';
import { CREDIT_DEPTH, windowFor } from './protocol';

function issuerOf(lane: Lane, operation: Operation, size: number): () => Promise<unknown> {
  const { queuePair, remote } = lane;
  const local = lane.local.slice(0, size);
  return {
    send: () => queuePair.send(local),
    write: () => queuePair.write(local, remote),
    read: () => queuePair.read(local, remote),
    fetchAdd: () => queuePair.fetchAdd(remote, 1n),
    compareSwap: () => queuePair.compareSwap(remote, BigInt(lane.issued - 1), BigInt(lane.issued)),
  }[operation];
}

/** Adds each credit to the lane as it comes. The function that it gives waits for the next. */
function takeCredits(lane: Lane, worth: number): () => Promise<void> {
  const expected: Promise<void>[] = [];
  const expect = (): void => {
    const arrival = lane.queuePair.receive().then(() => {
      lane.credits += worth;
      void expected.shift();
      expect();
    });
    // Some are never awaited.
    arrival.catch(() => {});
    expected.push(arrival);
  };
  while (expected.length < CREDIT_DEPTH) expect();
  return () => expected[0];
}

/** Runs `depth` loops on each lane. The first is timed, since reading the clock costs as much as posting. */
export function promiseDriver({ lanes, depth }: Rig): Driver {
  const nextCredits = lanes.map((lane) => takeCredits(lane, windowFor(depth) / 2));
  return async (operation, size, onSample) => {
    const loop = async (index: number, timed: boolean): Promise<void> => {
      const lane = lanes[index];
      const issue = issuerOf(lane, operation, size);
      while (lane.remaining > 0) {
        if (operation === 'send') {
          if (lane.credits === 0) {
            await nextCredits[index]();
            continue;
          }
          lane.credits--;
        }
        lane.remaining--;
        lane.issued++;
        const start = timed ? performance.now() : 0;
        await issue();
        if (timed) onSample(performance.now() - start);
      }
    };
    await Promise.all(lanes.flatMap((_, index) => Array.from({ length: depth }, (_, at) => loop(index, at === 0))));
  };
}
