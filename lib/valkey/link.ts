import type { Connection } from '../cm';
import * as support from '../support';
import type { CompletionQueue, Completions, QueuePair } from '../verbs';
import { explain } from './failures';
import { Inbound, RECEIVE_ID } from './inbound';
import { Outbound } from './outbound';

const { nextTick, nextTurn } = support;

/** How many polls may follow one another before timers and other I/O get a turn. */
const ROUNDS_PER_TURN = 16;
const resolved = Promise.resolve();

/** Drives a connection's two directions: it posts what they stage, and takes their completions to them. */
export class Link {
  readonly inbound: Inbound;
  readonly outbound: Outbound;
  /** Whether the connection is over. What has arrived can still be read. */
  isDown = false;
  /** Why, unless one side simply closed it. */
  failure: Error | undefined = undefined;
  private readonly queue: CompletionQueue;
  private connection!: Connection;
  private onChange!: () => void;
  private flushIsComing = false;
  private rounds = 0;

  /** Posts the receives, so it belongs in `prepare`. */
  constructor(
    private readonly queuePair: QueuePair,
    bufferBytes: number,
  ) {
    const { batch, protectionDomain } = queuePair;
    this.queue = queuePair.completionQueue;
    this.inbound = new Inbound(protectionDomain, batch, bufferBytes);
    this.outbound = new Outbound(protectionDomain, batch, bufferBytes, this.inbound.remote);
    this.inbound.stageReceives();
    batch.post();
  }

  /** `onChange` is called whenever there may be more to read, more room to write, or an end. */
  start(connection: Connection, onChange: () => void): void {
    this.connection = connection;
    this.onChange = onChange;
    // A connection that ends stays open until its completions have been polled, so the last bytes are not lost.
    connection.once('close', (error) => {
      this.close(error);
      onChange();
    });
    this.queue.onWake = () => {
      this.rounds = 0;
      if (!this.queue.closed) this.handle(this.queue.poll());
    };
    nextTick(this.look);
  }

  read(): Buffer {
    const chunk = this.inbound.read();
    if (this.inbound.rewind()) {
      this.outbound.announcing = true;
      // The server can then write while this chunk is parsed.
      this.flush();
    }
    return chunk;
  }

  /** Waits for the code that is running, so that its writes travel as one. */
  flushSoon(): void {
    if (this.flushIsComing) return;
    this.flushIsComing = true;
    nextTick(this.flush);
  }

  /** Fails the connection, in time, if the server's host no longer answers. */
  probe(): void {
    if (!this.canPost) return;
    this.outbound.stageProbe();
    this.flush();
  }

  close(failure?: Error): void {
    if (this.isDown) return;
    this.isDown = true;
    this.failure = failure;
    this.connection.close();
    this.queue.close();
  }

  private get canPost(): boolean {
    return !this.queuePair.closed && this.queuePair.state !== 'error';
  }

  private readonly flush = (): void => {
    this.flushIsComing = false;
    if (!this.canPost) return;
    this.inbound.stageReceives();
    this.outbound.stage();
    this.queuePair.batch.post();
  };

  private readonly look = (): void => {
    this.flush();
    if (this.queue.closed) return;
    const completions = this.queue.pollOrSleep();
    if (completions.count > 0) this.handle(completions);
  };

  /** Called as a promise reaction, this comes after all others, in which a client writes its next commands. */
  private readonly lookSoon = (): void => nextTick(this.look);

  private handle(completions: Completions): void {
    // This comes first, so that the link goes on if a listener throws.
    this.flushIsComing = ++this.rounds % ROUNDS_PER_TURN !== 0;
    void (this.flushIsComing ? resolved : nextTurn()).then(this.lookSoon);
    try {
      for (let index = 0; index < completions.count; index++) this.take(completions, index);
    } catch (error) {
      this.close(error as Error);
    }
    this.onChange();
  }

  /** It throws if the connection has failed. */
  private take(completions: Completions, index: number): void {
    if (completions.ok(index)) {
      const id = completions.id(index);
      return id === RECEIVE_ID ? this.inbound.accept(completions, index, this.outbound) : this.outbound.complete(id);
    }
    // An orderly end flushes too. The connection says which it was when it closes.
    if (completions.status(index) !== 'flushed') throw explain(completions.error(index)!, this.connection.mtuAdvice);
  }
}
