// What a TCP lane's bytes go through: a connection of its own, or frames in its session's stream.
import { ignore } from '../../support';
import type { TcpLink } from '../../transport';
import { Frame, Limit, type Outbox } from '../protocol';

export interface Pipe {
  /** The bytes are gone once it returns. */
  onBytes: (bytes: Buffer) => void;
  onEnd: (error: Error) => void;
  /** It uses the message until it calls back. */
  send(message: Buffer, onSent: () => void): void;
  close(): void;
}

export class LinkPipe implements Pipe {
  onBytes: Pipe['onBytes'] = ignore;
  onEnd: Pipe['onEnd'] = ignore;

  constructor(private readonly link: TcpLink) {
    link.attach(undefined, () => {
      while (link.available > 0) this.onBytes(link.read(Infinity));
      if (link.isDown) this.onEnd(link.failure as Error);
    });
    link.notifySoon();
  }

  send(message: Buffer, onSent: () => void): void {
    this.link.borrow([message], onSent);
  }

  close(): void {
    this.link.abort();
  }
}

/** The pipes of a session that has only one connection. A lane's own window bounds what waits here. */
export class StreamPipes {
  private readonly pipes = new Map<number, Pipe>();
  /** `rest` is what has not left of a message. */
  private waiting: { lane: number; rest: Buffer; onSent: () => void }[] = [];

  constructor(private readonly outbox: Outbox) {}

  open(lane: number): Pipe {
    const pipe: Pipe = {
      onBytes: ignore,
      onEnd: ignore,
      send: (message, onSent) => {
        this.waiting.push({ lane, rest: message, onSent });
        this.outbox.flushSoon();
      },
      close: () => {
        if (this.pipes.get(lane) === pipe) this.pipes.delete(lane);
        this.waiting = this.waiting.filter((message) => message.lane !== lane);
      },
    };
    this.pipes.set(lane, pipe);
    return pipe;
  }

  /** Bytes can cross their lane's CloseLane. */
  accept(lane: number, bytes: Buffer): void {
    this.pipes.get(lane)?.onBytes(bytes);
  }

  /** Adds one frame, so that lanes take turns with messages, and returns whether there was one. */
  refill(): boolean {
    const { waiting, outbox } = this;
    if (waiting.length === 0) return false;
    const [message] = waiting;
    const piece = message.rest.subarray(0, Limit.FrameBody);
    const at = outbox.beginFrame(Frame.LaneBytes, message.lane, piece.length);
    outbox.target.set(piece, at);
    outbox.endFrame();
    message.rest = message.rest.subarray(piece.length);
    if (message.rest.length === 0) waiting.shift()?.onSent();
    return true;
  }
}
