import type { Socket } from 'node:net';
import { ignore, NO_BYTES } from '../../support';
import { HEADER_BYTES, lengthOfMessage, mayBeMeetingMessage } from './messages';

/** Messages are short and few, so a peer that leaves so much unread is not reading. */
const MAX_UNSENT_BYTES = 64 * 1024;

export interface TetherOwner {
  /** It throws if the peer broke a rule. */
  onMessage(bytes: Buffer): void;
  /** The peer has broken a rule. `isForeign` says that its very first bytes were of another protocol. */
  onViolation(error: Error, isForeign: boolean): void;
  /** The connection has ended, and not because this side closed it. */
  onEnd(): void;
}

/** A meeting's TCP connection. It takes no byte beyond the message that it is reading, so it can be handed on. */
export class Tether {
  isOpen = true;
  /** The part of the next message that has arrived. */
  private partial = NO_BYTES;
  private hasHadMessage = false;
  private readonly onReadable = (): void => this.read();
  private readonly onGone = (): void => this.end();

  constructor(
    private readonly socket: Socket,
    private readonly maxBodyBytes: number,
    private readonly owner: TetherOwner,
  ) {
    socket.on('error', ignore).on('readable', this.onReadable).on('end', this.onGone).on('close', this.onGone);
  }

  send(message: Buffer): void {
    if (!this.isOpen) return;
    if (this.socket.writableLength > MAX_UNSENT_BYTES) this.socket.destroy();
    else this.socket.write(message);
  }

  /** From now on the links decide whether the process stays alive. */
  unref(): void {
    if (this.isOpen) this.socket.unref();
  }

  /** What the kernel has taken still leaves. */
  close(): void {
    if (this.isOpen) this.release().destroy();
  }

  /** Gives the socket away. It ignores errors until its new owner says otherwise. */
  release(): Socket {
    this.isOpen = false;
    return this.socket.off('readable', this.onReadable).off('end', this.onGone).off('close', this.onGone);
  }

  private end(): void {
    this.close();
    this.owner.onEnd();
  }

  private read(): void {
    try {
      while (this.isOpen && this.readMore());
    } catch (error) {
      this.owner.onViolation(error as Error, !this.hasHadMessage && !mayBeMeetingMessage(this.partial));
    }
  }

  /** Returns whether there may be more. */
  private readMore(): boolean {
    const { socket } = this;
    const length = this.lengthOfNext();
    if (this.partial.length === length) {
      const message = this.partial;
      this.partial = NO_BYTES;
      this.hasHadMessage = true;
      this.owner.onMessage(message);
      return true;
    }
    // Asking for a byte that is not there has the socket read on, or end.
    const chunk = socket.read(Math.min(length - this.partial.length, socket.readableLength) || 1) as Buffer | null;
    if (chunk !== null) this.partial = Buffer.concat([this.partial, chunk]);
    return chunk !== null;
  }

  private lengthOfNext(): number {
    const { partial } = this;
    const isHeaderToCome = partial.length < HEADER_BYTES && mayBeMeetingMessage(partial);
    return isHeaderToCome ? HEADER_BYTES : lengthOfMessage(partial, this.maxBodyBytes);
  }
}
