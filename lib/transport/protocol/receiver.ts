import { checkRange, protocolError } from './failures';
import { FRAME_SLOTS, grantOf } from './frames';

/**
 * The receiving half of the credit protocol: what has arrived, and what the peer is owed for it.
 *
 * Positions count the stream's bytes, and `granted <= consumed <= arrived`. No byte may come beyond `granted + windowBytes`.
 */
export class Receiver {
  /** The peer has been told that the bytes up to here are out of the window. */
  granted = 0;
  /** The reader has taken the bytes up to here. */
  consumed = 0;
  /** The bytes up to here are in the window. */
  arrived = 0;
  /** Frames that have come since they were last granted, at most `FRAME_SLOTS`. A stalled reader does not delay that. */
  framesOwed = 0;
  /** The peer has sent End. */
  ended = false;
  /** The peer has sent Close. */
  closed = false;

  constructor(public windowBytes: number) {}

  get available(): number {
    return this.arrived - this.consumed;
  }

  /** Whether enough is owed to be worth a frame of its own. */
  get grantIsDue(): boolean {
    return this.framesOwed >= FRAME_SLOTS / 2 || 2 * (this.consumed - this.granted) >= this.windowBytes;
  }

  /** Counts a frame of any type. It throws if the peer broke a rule. */
  acceptFrame(): void {
    this.framesOwed++;
    if (this.framesOwed > FRAME_SLOTS) throw protocolError('it sent a frame without credit');
  }

  /** Counts a frame's bytes, and returns their place in the window. It throws if the peer broke a rule. */
  acceptBytes(length: number): number {
    if (this.ended || this.closed) throw protocolError('it sent data after its end');
    const { arrived, windowBytes } = this;
    const at = arrived % windowBytes;
    const credit = windowBytes - (arrived - this.granted);
    this.arrived += checkRange('data length', length, 1, Math.min(credit, windowBytes - at));
    return at;
  }

  /** The grant for a frame that is leaving: all that is owed, but for `keptFrames`. */
  takeGrant(keptFrames: number): number {
    const grant = grantOf(this.framesOwed - keptFrames, this.consumed - this.granted);
    this.framesOwed = keptFrames;
    this.granted = this.consumed;
    return grant;
  }
}
