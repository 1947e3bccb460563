import { afterSilence, clearInterval, setInterval } from '../../support';

/** Keep-alives with the same delay share one timer, so that any number of idle sockets cost two wake-ups per delay. */
const sweeps = new Map<number, { timer: NodeJS.Timeout; members: Set<KeepAlive> }>();

/** As on TCP, which counts in seconds. Probing more often would keep an idle process busy. */
const MIN_DELAY = 1000;

/** Probes a peer that has been silent, and gives up on one that does not answer. */
export class KeepAlive {
  private delay: number | undefined = undefined;
  private timeout = 0;
  private silentSweeps = 0;
  /** Present while a probe waits for its answer. */
  private stopWaiting: (() => void) | undefined = undefined;

  constructor(
    /** Its answer is a sign of life like any other. */
    private readonly probe: () => void,
    private readonly onDead: () => void,
  ) {}

  get isWaiting(): boolean {
    return this.stopWaiting !== undefined;
  }

  /** Notes a sign of life. */
  heard(): void {
    this.silentSweeps = 0;
    if (this.stopWaiting === undefined) return;
    this.stopWaiting();
    this.stopWaiting = undefined;
  }

  /** A silent peer is given up within the sum of the two times. Only a short sum is a reason to probe often. */
  start(wantedDelay: number, timeout: number): void {
    const limit = wantedDelay + timeout;
    const delay = Math.max(wantedDelay, Math.min(MIN_DELAY, Math.floor(limit / 4)));
    this.timeout = limit - delay;
    if (delay === this.delay) return;
    this.stop();
    this.delay = delay;
    let sweep = sweeps.get(delay);
    if (sweep === undefined) {
      const members = new Set<KeepAlive>();
      sweep = { members, timer: setInterval(() => members.forEach((member) => member.sweep()), delay / 2).unref() };
      sweeps.set(delay, sweep);
    }
    sweep.members.add(this);
  }

  stop(): void {
    this.heard();
    if (this.delay === undefined) return;
    const sweep = sweeps.get(this.delay);
    if (sweep?.members.delete(this) && sweep.members.size === 0) {
      clearInterval(sweep.timer);
      sweeps.delete(this.delay);
    }
    this.delay = undefined;
  }

  probeWithin(timeout: number): void {
    if (this.isWaiting) return;
    this.stopWaiting = afterSilence(timeout, this.onDead);
    this.probe();
  }

  private sweep(): void {
    this.silentSweeps++;
    if (this.silentSweeps >= 2) this.probeWithin(this.timeout);
  }
}
