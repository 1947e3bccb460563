import { Deferred } from '../../support';
import type { Fetcher, Gathering } from '../messages';
import { encodeNumbers, type Fields, Frame, Limit, type Outbox, protocolError } from '../protocol';
import type { Loan } from '../transfers';
import { type Landing, Landings, type LandingsOwner } from './landings';

/** So many messages are brought in at once. Only these have their attachments allocated. */
const MAX_MESSAGES = 4;

export interface LargeReceiverOwner extends LandingsOwner {
  readonly outbox: Outbox;
  fail(error: Error): void;
}

/** A Room that has not been answered. It resolves with whether its bytes were placed. */
class Step extends Deferred<boolean> {
  /** `onPlaced` runs before the next frame is looked at, so that messages end in the order in which their sender ends them. */
  constructor(
    readonly length: number,
    readonly onPlaced: (() => void) | undefined,
  ) {
    super();
  }
}

/** Tells the peer where the attachments of its large messages go, a step at a time. */
export class LargeReceiver implements Fetcher {
  /** How many have been answered. */
  stepsDone = 0;
  private running = 0;
  private readonly waiting = new Set<Gathering>();
  /** By their messages' serial numbers. */
  private readonly steps = new Map<number, Step>();
  private readonly landings: Landings;

  constructor(private readonly owner: LargeReceiverOwner) {
    this.landings = new Landings(owner);
  }

  fetch(message: Gathering): void {
    this.waiting.add(message);
    message.onEnd = () => this.waiting.delete(message);
    this.startWaiting();
  }

  /** It throws if the peer broke a rule. */
  acceptPlaced(serial: number, fields: Fields): void {
    const [step, length] = [this.steps.get(serial), fields.number()];
    if (step === undefined || (length !== 0 && length !== step.length))
      throw protocolError('it placed bytes that it had no room for');
    this.steps.delete(serial);
    this.stepsDone++;
    step.resolve(length > 0);
    if (length > 0) step.onPlaced?.();
  }

  end(): void {
    this.waiting.clear();
    for (const step of this.steps.values()) step.resolve(false);
  }

  private startWaiting(): void {
    for (const message of this.waiting) {
      if (this.running >= MAX_MESSAGES) return;
      this.waiting.delete(message);
      this.running++;
      const onOver = (): void => {
        this.running--;
        this.startWaiting();
      };
      this.receive(message).then(onOver, (error) => this.owner.fail(error));
    }
  }

  private isWanted(message: Gathering): boolean {
    return !message.isWhole && !message.isAbandoned && !this.owner.ended;
  }

  /** Whatever keeps the lanes from it, the rest comes by the link. */
  private async receive(message: Gathering): Promise<void> {
    message.open();
    let isPlaced = true;
    while (isPlaced && this.isWanted(message) && message.missingBytes > Limit.Piece) {
      // The last byte is never placed directly, since the message could then not end before its lease had.
      const directBytes = this.landings.directBytesOf(Math.min(message.nextRoom.length, message.missingBytes - 1));
      isPlaced = await (directBytes > 0 ? this.stepDirectly(message, directBytes) : this.stepByLanding(message));
    }
    if (!this.isWanted(message)) return;
    message.expectPieces();
    this.owner.outbox.send(Frame.Room, message.serial, encodeNumbers(0, 0));
    await new Promise<void>((resolve) => (message.onEnd = resolve));
  }

  private async stepByLanding(message: Gathering): Promise<boolean> {
    const landing: Landing | undefined = this.landings.takeIdle() ?? (await this.landings.open());
    if (landing === undefined) return false;
    const length = Math.min(landing.buffer.length, message.missingBytes);
    const copyOut = (): void => {
      if (!message.isAbandoned) message.addPlaced(length, landing.buffer);
    };
    const isPlaced = await this.step(message, landing.loan, length, copyOut);
    landing.isIdle = true;
    return isPlaced;
  }

  private async stepDirectly(message: Gathering, length: number): Promise<boolean> {
    const loan = await this.landings.lendDirectly(message.nextRoom.subarray(0, length));
    if (loan === undefined) return false;
    // Its sender may never answer for a message that it has cancelled.
    message.onEnd = () => void loan.stop();
    const isPlaced = await this.step(message, loan, length, undefined);
    await this.owner.lender.endAtOnce(loan);
    if (isPlaced) message.addPlaced(length);
    return isPlaced;
  }

  private step(message: Gathering, loan: Loan, length: number, onPlaced: Step['onPlaced']): Promise<boolean> | false {
    if (!this.isWanted(message)) return false;
    const step = new Step(length, onPlaced);
    this.steps.set(message.serial, step);
    this.owner.outbox.send(Frame.Room, message.serial, encodeNumbers(loan.id, length));
    return step.promise;
  }
}
