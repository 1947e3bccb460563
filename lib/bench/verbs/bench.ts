import { randomFillSync } from 'node:crypto';
import { timeoutError } from '../../cm';
import { RdmaError } from '../../support';
import { type Figures, Stopwatch, type Timing } from '../common';
import type { Driver, Operation, Rig } from './rig';

export const ATOMIC_BYTES = 8;

/** A measurement of the verbs. */
export interface VerbsResult extends Figures {
  /** What was posted. */
  operation: Operation;
  /** Its size. Atomics always have 8. */
  sizeBytes: number;
}

export const isAtomic = (operation: Operation): boolean => operation === 'fetchAdd' || operation === 'compareSwap';

/** Measures one operation at one size after another, on the same queue pairs. */
export class Bench {
  constructor(
    private readonly rig: Rig,
    private readonly driver: Driver,
    private readonly timing: Timing,
  ) {}

  async measure(operation: Operation, size: number): Promise<VerbsResult> {
    await this.checked(operation, size, () => this.run(operation, size, Infinity, this.timing.warmUp));
    return this.checked(operation, size, async () => {
      const stopwatch = new Stopwatch();
      await this.run(operation, size, Infinity, this.timing.duration, stopwatch.record);
      const operations = this.rig.lanes.reduce((sum, { issued }) => sum + issued, 0);
      return { operation, sizeBytes: size, ...stopwatch.figures(operations, size) };
    });
  }

  /** Gives `action` fresh data, and afterwards compares both sides' memory with what it should have left there. */
  private async checked<Value>(operation: Operation, size: number, action: () => Promise<Value>): Promise<Value> {
    const { lanes } = this.rig;
    const locals = lanes.map(({ local }) => local.buffer.subarray(0, size));
    const expected = isAtomic(operation) ? Buffer.alloc(size) : randomFillSync(Buffer.alloc(size));
    for (const local of locals) expected.copy(local);
    if (operation !== 'send' && operation !== 'write') await this.run('write', size, 1);
    if (operation === 'read') for (const local of locals) local.fill(0);

    const value = await action();
    const counts = lanes.map(({ issued }) => issued);
    if (operation !== 'read') {
      for (const local of locals) local.fill(0);
      await this.run('read', size, 1);
    }
    locals.forEach((local, index) => {
      if (isAtomic(operation)) new BigUint64Array(expected.buffer)[0] = BigInt(counts[index]);
      if (local.equals(expected)) return;
      throw new RdmaError(
        'ERR_RDMA_PROTOCOL',
        `The data is wrong after ${counts[index]} × ${operation} of ${size} bytes.`,
      );
    });
    return value;
  }

  /** Issues `count` operations on each lane, or as many as `duration` allows. */
  private async run(
    operation: Operation,
    size: number,
    count: number,
    duration = 0,
    onSample: (milliseconds: number) => void = () => {},
  ): Promise<void> {
    const { lanes, device } = this.rig;
    for (const lane of lanes) [lane.remaining, lane.issued] = [Math.min(count, Number.MAX_SAFE_INTEGER), 0];
    let silent = false;
    let timer = setTimeout(() => {
      if (count === Infinity) for (const lane of lanes) lane.remaining = 0;
      timer = setTimeout(() => {
        silent = true;
        device.close();
      }, this.timing.timeout);
    }, duration);
    try {
      await this.driver(operation, size, onSample);
    } catch (error) {
      if (silent) throw timeoutError('Waiting for the last operations');
      if ((error as RdmaError).code !== 'ERR_RDMA_CLOSED') throw error;
      throw new RdmaError('ECONNRESET', 'The other side ended the connection.', { cause: error });
    } finally {
      clearTimeout(timer);
    }
  }
}
