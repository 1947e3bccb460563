// The measuring side of the layers.
import { randomBytes } from 'node:crypto';
import { performance } from 'node:perf_hooks';
import { connect, type Peer } from '../../rpc';
import { ignore, markHandled, MAX_DURATION, unlessAborted, withDeadline } from '../../support';
import { type Figures, Stopwatch, type Timing } from '../common';
import type { ControlMethods } from './control';
import type { Client, Meeting, Way } from './workload';
import { SEED_BYTES, type ServiceLayer, wayOf, WORKLOADS } from './workloads';

/** A layer's figures by one transport. */
export interface LayerFigures extends Figures {
  /** The same as `cpuPercent`, for the server's process. */
  peerCpuPercent: number;
}

/** RDMA's figures divided by TCP's. */
export interface Comparison {
  /** Above 1, RDMA is faster. */
  rate: number;
  /** Below 1, its median latency is shorter. */
  p50: number;
  /** The same for the 99th percentile. */
  p99: number;
  /** Below 1, both sides together spend less CPU time on each operation. */
  cpuPerOperation: number;
}

/** A measurement of a layer over RDMA. */
export interface LayerResult extends LayerFigures {
  /** What carried the bytes. */
  layer: ServiceLayer;
  /** How many each operation fetched. */
  sizeBytes: number;
  /** With `against`: the same work over TCP. */
  tcp?: LayerFigures;
  /** With `against`. */
  ratio?: Comparison;
}

export interface FarSideSettings extends Timing {
  meeting: Meeting;
  depth: number;
  against: 'tcp' | undefined;
  signal: AbortSignal | undefined;
}

export function cpuMicrosecondsOf({ cpuPercent, peerCpuPercent, operationsPerSecond }: LayerFigures): number {
  return ((cpuPercent + peerCpuPercent) * 1e4) / operationsPerSecond;
}

function compare(rdma: LayerFigures, tcp: LayerFigures): Comparison {
  return {
    rate: rdma.operationsPerSecond / tcp.operationsPerSecond,
    p50: rdma.latencyMicroseconds.p50 / tcp.latencyMicroseconds.p50,
    p99: rdma.latencyMicroseconds.p99 / tcp.latencyMicroseconds.p99,
    cpuPerOperation: cpuMicrosecondsOf(rdma) / cpuMicrosecondsOf(tcp),
  };
}

/** A server, by way of the peer that steers it. */
export class FarSide {
  private readonly warmLayers = new Set<ServiceLayer>();

  private constructor(
    private readonly control: Peer<ControlMethods>,
    private readonly settings: FarSideSettings,
  ) {}

  static async open(host: string, port: number, settings: FarSideSettings): Promise<FarSide> {
    const { meeting, timeout, signal } = settings;
    return new FarSide(await connect<ControlMethods>({ host, port, ...meeting, timeout, signal }), settings);
  }

  get device(): string {
    return this.control.stats().rails.find(({ state }) => state === 'up')?.device ?? '';
  }

  /** Every workload goes to this one address. */
  get address(): string {
    return this.control.remoteAddress;
  }

  async measure(layer: ServiceLayer, size: number): Promise<LayerResult> {
    const { against, duration } = this.settings;
    // The two transports share most of a layer's code, and whichever went first would pay for compiling it.
    if (against !== undefined && !this.warmLayers.has(layer)) await this.measureBy('tcp', layer, size, 0);
    this.warmLayers.add(layer);
    const rdma = await this.measureBy('rdma', layer, size, duration);
    if (against === undefined) return { layer, sizeBytes: size, ...rdma };
    const tcp = await this.measureBy('tcp', layer, size, duration);
    return { layer, sizeBytes: size, ...rdma, tcp, ratio: compare(rdma, tcp) };
  }

  close(): Promise<void> {
    return this.control.close();
  }

  private async measureBy(
    transport: Way['transport'],
    layer: ServiceLayer,
    size: number,
    duration: number,
  ): Promise<LayerFigures> {
    const { control } = this;
    const { depth, meeting, warmUp } = this.settings;
    const seed = randomBytes(SEED_BYTES);
    const lifetime = new AbortController();
    try {
      const port = await this.within(0, control.call('begin', { layer, transport, size, depth, seed }));
      const work = { bytes: Buffer.alloc(size, seed), depth, signal: lifetime.signal };
      const client = await this.within(
        0,
        WORKLOADS[layer].connect(wayOf(transport, this.address, port, meeting), work),
      );
      await this.run(client, warmUp, ignore);
      client.check?.();
      await this.within(0, control.call('lap', null));
      const stopwatch = new Stopwatch();
      const figures = stopwatch.figures(await this.run(client, duration, stopwatch.record), size);
      const peerCpuPercent = Number(await this.within(0, control.call('lap', null)));
      client.check?.();
      return { ...figures, peerCpuPercent };
    } finally {
      lifetime.abort();
    }
  }

  /** Gives how many operations were finished. Each loop makes one at least. */
  private async run(client: Client, duration: number, onSample: (milliseconds: number) => void): Promise<number> {
    const end = performance.now() + duration;
    let operations = 0;
    const loop = async (): Promise<void> => {
      let time = performance.now();
      do {
        const start = time;
        await client.fetch();
        time = performance.now();
        onSample(time - start);
        operations++;
      } while (time < end);
    };
    await this.within(duration, Promise.all(Array.from({ length: client.depth ?? this.settings.depth }, loop)));
    return operations;
  }

  /** The other side may be silent for `timeout` beyond the time that the step is meant to take. */
  private within<Result>(milliseconds: number, step: Promise<Result>): Promise<Result> {
    const { timeout, signal } = this.settings;
    const limit = { timeout: Math.min(milliseconds + timeout, MAX_DURATION), signal };
    markHandled(step);
    return withDeadline(limit, 'Waiting for the other side', (either) => unlessAborted(step, either));
  }
}
