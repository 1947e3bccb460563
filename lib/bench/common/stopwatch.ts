import { createHistogram, performance } from 'node:perf_hooks';

/** In milliseconds. */
export interface Timing {
  warmUp: number;
  duration: number;
  timeout: number;
}

/** How long operations took, in microseconds. Above a depth of 1 that includes their queueing. */
export interface Latencies {
  /** How many were timed. */
  samples: number;
  /** The shortest. */
  minimum: number;
  /** The median. */
  p50: number;
  /** The 99th percentile. */
  p99: number;
  /** The 99.9th. */
  p999: number;
  /** The longest. */
  maximum: number;
}

/** What one measurement found. Its bytes have been checked. */
export interface Figures {
  /** How many were finished. */
  operations: number;
  /** How long that took. */
  seconds: number;
  /** The rate. */
  operationsPerSecond: number;
  /** The rate times the size. */
  bytesPerSecond: number;
  /** From the start of an operation to its end. */
  latencyMicroseconds: Latencies;
  /** The measuring process's user and system time, where 100 is one core. */
  cpuPercent: number;
}

/** It runs from when it is made. */
export class Stopwatch {
  private readonly latencies = createHistogram();
  private readonly start = performance.now();
  private readonly cpuBefore = process.cpuUsage();

  readonly record = (milliseconds: number): void => this.latencies.record(Math.max(Math.round(milliseconds * 1e6), 1));

  get seconds(): number {
    return (performance.now() - this.start) / 1000;
  }

  get cpuPercent(): number {
    const { user, system } = process.cpuUsage(this.cpuBefore);
    return (user + system) / this.seconds / 1e4;
  }

  figures(operations: number, size: number): Figures {
    const { latencies, cpuPercent, seconds } = this;
    const [p50, p99, p999] = [50, 99, 99.9].map((percent) => latencies.percentile(percent) / 1000);
    const [minimum, maximum] = [latencies.min / 1000, latencies.max / 1000];
    return {
      operations,
      seconds,
      operationsPerSecond: operations / seconds,
      bytesPerSecond: (operations * size) / seconds,
      latencyMicroseconds: { samples: latencies.count, minimum, p50, p99, p999, maximum },
      cpuPercent,
    };
  }
}
