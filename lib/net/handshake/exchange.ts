// Reads and writes on a link by promise, for the time before it belongs to a socket.
import type { Address } from '../../cm';
import type { Link } from '../link';

/** A link whose handshake is over. */
export interface Established {
  link: Link;
  peerHandshake: Buffer;
  /** Empty unless it is a channel of a group. */
  channelHeader: Buffer;
  /** After a redirect: the ends as the service's users know them, with the port that its workers share. */
  ends?: { local: Address; remote: Address };
}

type Stream = Pick<Link, 'onChange' | 'isDown' | 'failure' | 'available' | 'readInto' | 'write'>;

export const NOTHING: Buffer = Buffer.alloc(0);

export async function until(link: Stream, condition: () => boolean): Promise<void> {
  while (!condition()) {
    if (link.isDown) throw link.failure;
    await new Promise<void>((resolve) => (link.onChange = resolve));
  }
}

export async function readExactly(link: Stream, length: number): Promise<Buffer> {
  const bytes = Buffer.alloc(length);
  let filled = 0;
  await until(link, () => {
    while (filled < length && link.available > 0) filled += link.readInto(bytes.subarray(filled));
    return filled === length;
  });
  return bytes;
}

export function writeAll(link: Stream, bytes: Buffer): Promise<void> {
  let written = 0;
  return until(link, () => !link.isDown && (written += link.write(bytes, written)) === bytes.length);
}
