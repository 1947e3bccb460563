import type { Duplex } from 'node:stream';
import { ignore } from '../../support';
import type { StreamAdapter } from '../../transport';

/** The guards whose streams wait in an agent's pool. */
const idle = new Set<PoolGuard>();

/**
 * Looks after a stream while an HTTP agent keeps it between two requests. Node's agent does that through a native
 * handle, which ours lack. Bytes that nobody asked for would pass for the next response, and the next request's events
 * would have the asynchronous context of the first.
 *
 * It adds no `data` listener, since some clients take one for a sign that their response was cut short.
 */
export class PoolGuard {
  private constructor(
    private readonly stream: Duplex,
    private readonly adapter: StreamAdapter,
  ) {
    stream.once('close', () => idle.delete(this));
  }

  /** Every agent hears of a stream that it can reuse by the `free` event. This listener comes before the agent's. */
  static watch(stream: Duplex, adapter: StreamAdapter): void {
    let guard: PoolGuard | undefined;
    stream.on('free', () => {
      guard ??= new PoolGuard(stream, adapter);
      guard.start();
    });
  }

  /** Closes the idle streams on which anything has arrived, even if the event loop has not come to that yet. */
  static closeUnfit(): void {
    let polledDevice;
    for (const guard of idle) {
      const { link } = guard.adapter;
      if (link?.device !== polledDevice) link?.catchUp?.();
      polledDevice = link?.device;
      guard.closeIfUnfit();
    }
  }

  private start(): void {
    if (this.stream.destroyed) return;
    if (!idle.has(this)) this.stream.on('newListener', this.stopForReader);
    idle.add(this);
    this.adapter.onUnexpected = this.close;
    // The agent may hand it straight to a request that waits.
    this.adapter.link?.catchUp?.();
    this.closeIfUnfit();
  }

  private closeIfUnfit(): void {
    const { link } = this.adapter;
    if (link === undefined) return;
    if (link.available > 0 || link.peerEnded || link.isDown || this.stream.readableLength > 0) this.close();
  }

  /** A request takes the stream over by listening for `data`, and does so in its own context. */
  private readonly stopForReader = (event: string | symbol): void => {
    if (event !== 'data') return;
    this.stream.off('newListener', this.stopForReader);
    idle.delete(this);
    this.adapter.onUnexpected = undefined;
    this.adapter.renewContext();
  };

  private readonly close = (): void => {
    const { link } = this.adapter;
    // To leave the bytes unread would give the server a reset, where Node's agent gives it an end.
    link?.read(Infinity);
    // No request is there to hear of an error.
    this.stream.on('error', ignore).destroy();
    // Until `close`, the agent could still hand it out.
    this.stream.emit('agentRemove');
  };
}
