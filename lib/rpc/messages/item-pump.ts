import { Stream } from 'node:stream';
import { Deferred, ignore, NO_BYTES } from '../../support';
import type { Frame } from '../protocol';
import { encode, type Receiving } from '../values';
import { type MessageWriter, Outflow } from './writer';

export function isAsyncIterable(value: unknown): value is AsyncIterable<unknown> {
  return typeof (value as AsyncIterable<unknown> | undefined)?.[Symbol.asyncIterator] === 'function';
}

/** A Readable that fails before it is read would end the process. Reading it then throws the error. */
export function muteErrors(source: AsyncIterable<unknown>): void {
  if (source instanceof Stream) source.on('error', ignore);
}

/** A web stream's own iterator would put off a cancel until its next chunk, which may never come. */
function iteratorOf(source: AsyncIterable<unknown>): AsyncIterator<unknown> {
  if (!(source instanceof ReadableStream)) return source[Symbol.asyncIterator]();
  const reader = source.getReader();
  return {
    next: () => reader.read() as Promise<IteratorResult<unknown>>,
    return: () => reader.cancel().then(() => ({ done: true, value: undefined })),
  };
}

/** Lets a source clean up that will not be read to its end. It resolves when that is done, and never rejects. */
export async function closeSource(source: AsyncIterable<unknown>, iterator?: AsyncIterator<unknown>): Promise<void> {
  try {
    muteErrors(source);
    // Its iterator would first wait for the next chunk, and would do nothing at all before the first.
    if (source instanceof Stream) Reflect.get(source, 'destroy')?.call(source);
    await (iterator ?? source[Symbol.asyncIterator]()).return?.();
  } catch {
    // The reason for closing it is the one that counts.
  }
}

/** Sends the items of a stream or an input. It asks its source for the next only when that can leave. */
export class ItemPump {
  readonly flow: Outflow;
  /** Present from `stop` on, if a device is still reading the user's Memory for an item. */
  lettingGo: Promise<void> | undefined = undefined;
  private iterator: AsyncIterator<unknown> | undefined = undefined;
  /** Present while it waits for the flow. */
  private waiting: Deferred | undefined = undefined;
  /** Why an item could not be sent. */
  private failure: Error | undefined = undefined;
  /** Present from `stop` on. */
  private closing: Promise<void> | undefined = undefined;

  constructor(
    private readonly writer: MessageWriter,
    private readonly source: AsyncIterable<unknown>,
    private readonly type: Frame.Item | Frame.Input,
    private readonly slot: number,
    credit: number,
  ) {
    this.flow = new Outflow(credit);
    this.flow.onReady = () => this.waiting?.resolve();
  }

  /** Resolves once the last item has been written, or it was stopped and the source has cleaned up. */
  async run(receiver: Receiving): Promise<void> {
    const { flow, writer, type, slot } = this;
    try {
      const iterator = iteratorOf(this.source);
      this.iterator = iterator;
      while (this.closing === undefined) {
        if (this.failure !== undefined) throw this.failure;
        if (!flow.isReady) {
          this.waiting = new Deferred();
          await this.waiting.promise;
          continue;
        }
        const { done, value } = await iterator.next();
        if (done) return;
        if (this.closing !== undefined) break;
        const payload = encode('item', value, receiver);
        if (this.closing !== undefined || writer.writeNow(flow, type, slot, NO_BYTES, payload)) continue;
        writer.enqueue(flow, { type, slot, prefix: NO_BYTES }, payload, (error) => this.noteEnd(error));
      }
    } catch (error) {
      if (this.closing !== undefined) return this.closing;
      this.stop();
      await this.closing;
      throw error;
    }
    return this.closing;
  }

  /** Sends nothing more. The source hears of it later, so that its code does not run in the middle of a change. */
  stop(): void {
    if (this.closing !== undefined) return;
    const { first } = this.flow.messages;
    if (first !== undefined) this.lettingGo = this.writer.withdraw(first);
    this.closing = Promise.resolve(this.lettingGo).then(() => closeSource(this.source, this.iterator));
    this.waiting?.resolve();
  }

  private noteEnd(error: Error | undefined): void {
    if (error === undefined) return;
    this.failure = error;
    this.waiting?.resolve();
  }
}
