import type { Message, MessageWriter } from '../messages';
import { checkRange, encodeNumbers, type Fields, Frame, type Outbox, protocolError } from '../protocol';
import { type Range, RangePlan } from '../../transfer';
import type { Transfers } from '../transfers';

/** Writes the attachments of this side's large messages where their receiver says. */
export class LargeSender {
  constructor(
    private readonly outbox: Outbox,
    private readonly writer: MessageWriter,
    private readonly transfers: Transfers,
  ) {}

  /** It throws if the peer broke a rule. */
  acceptRoom(serial: number, fields: Fields): void {
    const [lease, length] = [fields.number(), fields.number()];
    const message = this.writer.large.get(serial);
    // The message may have been withdrawn meanwhile.
    if (message === undefined) return length === 0 ? undefined : this.sendPlaced(serial, 0);
    if (!message.isPaused || message.transfer !== undefined) throw protocolError('it gave room out of turn');
    if (length === 0) return this.writer.sendRest(message);
    this.place(
      serial,
      message,
      lease,
      checkRange('length of a room', length, 1, message.payload.length - message.written),
    );
  }

  private place(serial: number, message: Message, lease: number, length: number): void {
    const ranges: Range[] = [];
    let offset = 0;
    for (const local of message.payload.partsOf(message.written, length)) {
      // Sending it in pieces will find what is wrong with it.
      if (!local.backing.isUsable) return this.sendPlaced(serial, 0);
      ranges.push({ local, offset });
      offset += local.length;
    }
    const transfer = this.transfers.startOwn(new RangePlan(true, lease, ranges));
    message.transfer = transfer;
    const finish = (isPlaced: boolean): void => {
      message.transfer = undefined;
      const counts = isPlaced && this.writer.large.has(serial);
      this.sendPlaced(serial, counts ? length : 0);
      if (counts) this.writer.notePlaced(message, length);
    };
    transfer.promise.then(
      () => finish(true),
      () => finish(false),
    );
  }

  private sendPlaced(serial: number, length: number): void {
    this.outbox.send(Frame.Placed, serial, encodeNumbers(length));
  }
}
