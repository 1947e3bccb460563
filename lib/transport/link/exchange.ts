// Reads and writes on a link by promise, for a handshake.
import { onAbort } from '../../support';
import type { Link } from './link';

/** Resolves once the condition holds, and rejects if the link goes down before. */
export async function until(link: Link, condition: () => boolean): Promise<void> {
  while (!condition()) {
    if (link.isDown) throw link.failure;
    await new Promise<void>((resolve) => link.attach(undefined, resolve));
  }
}

export async function readExactly(link: Link, length: number): Promise<Buffer> {
  const bytes = Buffer.alloc(length);
  let filled = 0;
  await until(link, () => {
    filled += link.readInto(bytes.subarray(filled));
    return filled === length;
  });
  return bytes;
}

export function writeAll(link: Link, bytes: Buffer): Promise<void> {
  let written = 0;
  return until(link, () => {
    written += link.write(bytes, written);
    return written === bytes.length && !link.isDown;
  });
}

/** Runs one side's steps of a handshake. If they fail, or the signal fires, the link is aborted. */
export async function handshakeOn<Result>(
  link: Link,
  signal: AbortSignal,
  steps: () => Promise<Result>,
): Promise<Result> {
  const stopListening = onAbort(signal, () => link.abort(signal.reason));
  try {
    signal.throwIfAborted();
    return await steps();
  } catch (error) {
    link.abort(error as Error);
    throw error;
  } finally {
    stopListening();
  }
}
