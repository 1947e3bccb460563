import { closedError, unlessAborted } from '../../support';
import type { Place } from '../wire';
import type { Dialer } from './dialer';
import { Segment, type SegmentOwner } from './segment';
import { Target } from './target';

/** The engines that this one has opened. */
export class Targets implements SegmentOwner {
  readonly segments = new Set<Segment>();
  /** By what they call themselves, since several names can lead to one. */
  private readonly targets = new Map<string, Target>();

  constructor(private readonly dialer: Dialer) {}

  get handshakeTimeout(): number {
    return this.dialer.settings.handshakeTimeout;
  }

  async open(place: Place, signal: AbortSignal): Promise<Segment> {
    const descriptor = await Target.describe(place, { timeout: this.handshakeTimeout, signal });
    signal.throwIfAborted();
    const known = this.targets.get(descriptor.name);
    known?.update(descriptor);
    const target = known ?? new Target(this.dialer, place, descriptor);
    this.targets.set(descriptor.name, target);
    target.users++;
    const segment = new Segment(target, this);
    this.segments.add(segment);
    try {
      await unlessAborted(target.connect(true), signal);
      return segment;
    } catch (error) {
      await segment.close();
      throw error;
    }
  }

  release(segment: Segment, target: Target): void {
    this.segments.delete(segment);
    target.users--;
    if (target.users > 0) return;
    this.targets.delete(target.firstName);
    target.close(closedError('segment'));
  }
}
