import { closedError, unlessAborted } from '../../support';
import { ask, decodeDescriptor, type Place } from '../wire';
import type { Dialer } from './dialer';
import { Segment, type SegmentOwner } from './segment';
import { Target } from './target';

/** The engines that this one has opened. */
export class Targets implements SegmentOwner {
  readonly segments = new Set<Segment>();
  /** By where they were reached and what they call themselves. Several names can lead to one, and several can claim one name. */
  private readonly targets = new Map<string, Target>();

  constructor(private readonly dialer: Dialer) {}

  async open(place: Place, signal: AbortSignal): Promise<Segment> {
    let address = '';
    const limit = { timeout: this.dialer.settings.handshakeTimeout, signal };
    const descriptor = decodeDescriptor(await ask(place, 'descriptor', {}, limit, (reached) => (address = reached)));
    signal.throwIfAborted();
    const key = `${address} ${place.port} ${descriptor.name}`;
    const known = this.targets.get(key);
    const target = known ?? new Target(this.dialer, key, place, descriptor);
    this.targets.set(key, target);
    target.users++;
    const segment = new Segment(target, this);
    this.segments.add(segment);
    try {
      await unlessAborted<unknown>(known === undefined ? target.connect(true) : target.reopen(), signal);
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
    this.targets.delete(target.key);
    target.close(closedError('segment'));
  }
}
