import { randomFillSync } from 'node:crypto';
import { createHistogram, performance } from 'node:perf_hooks';
import { timeoutError } from '../../cm';
import { RdmaError } from '../../support';
import type { Driver, Operation, Rig } from './lanes';

export const ATOMIC_BYTES = 8;

/** In milliseconds. */
export interface Timing {
  warmUp: number;
  duration: number;
  timeout: number;
}

export interface Result {
  operation: Operation;
  sizeBytes: number;
  operations: number;
  seconds: number;
  operationsPerSecond: number;
  bytesPerSecond: number;
  latencyMicroseconds: Record<'samples' | 'minimum' | 'p50' | 'p99' | 'p999' | 'maximum', number>;
  cpuPercent: number;
}

export const isAtomic = (operation: Operation): boolean => operation === 'fetchAdd' || operation === 'compareSwap';

/** Measures one operation at one size after another, on the same queue pairs. */
export class Bench {
  constructor(
    private readonly rig: Rig,
    private readonly driver: Driver,
    private readonly timing: Timing,
  ) {}

  async measure(operation: Operation, size: number): Promise<Result> {
    await this.checked(operation, size, () => this.run(operation, size, Infinity, this.timing.warmUp));
    return this.checked(operation, size, async () => {
      const latencies = createHistogram();
      const record = (milliseconds: number): void => latencies.record(Math.max(Math.round(milliseconds * 1e6), 1));
      const [start, cpuBefore] = [performance.now(), process.cpuUsage()];
      await this.run(operation, size, Infinity, this.timing.duration, record);
      const { user, system } = process.cpuUsage(cpuBefore);
      const seconds = (performance.now() - start) / 1000;
      const operations = this.rig.lanes.reduce((sum, { issued }) => sum + issued, 0);
      const [p50, p99, p999] = [50, 99, 99.9].map((percent) => latencies.percentile(percent) / 1000);
      const [minimum, maximum] = [latencies.min / 1000, latencies.max / 1000];
      return {
        operation,
        sizeBytes: size,
        operations,
        seconds,
        operationsPerSecond: operations / seconds,
        bytesPerSecond: (operations * size) / seconds,
        latencyMicroseconds: { samples: latencies.count, minimum, p50, p99, p999, maximum },
        cpuPercent: (user + system) / seconds / 1e4,
      };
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
