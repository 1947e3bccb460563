// The application's part in a handshake.
import { bytesOf, rangeError, text } from '../../support';
import type { Link } from '../link';
import { MAX_HANDSHAKE_BYTES } from '../protocol';

/** Up to 64 KiB that reach the peer before the socket is handed over. A string is sent as UTF-8. */
export type Handshake = ArrayBufferView | string;

/** What a server's `handshake` function gets. */
export interface HandshakeRequest {
  /** What the client sent. */
  readonly peerHandshake: Buffer;
  /** The client's address. */
  readonly remoteAddress: string;
  /** The client's port. */
  readonly remotePort: number;
  /** For a channel of a group: the group's ID. */
  readonly groupId: string | undefined;
  /** Turns the client away. Its error has the first 1,024 bytes of `reason`. */
  refuse(reason: string): void;
}

/** A server's `handshake` function. */
export type Gate = (request: HandshakeRequest) => Handshake | void | Promise<Handshake | void>;

/** A copy, so that later changes by the caller are not sent. */
export function handshakeFrom(value: Handshake | undefined = ''): Buffer {
  const bytes = typeof value === 'string' ? Buffer.from(value) : bytesOf('handshake', value);
  if (bytes.length <= MAX_HANDSHAKE_BYTES) return Buffer.from(bytes);
  throw rangeError('the length of handshake', `at most ${MAX_HANDSHAKE_BYTES} bytes`, bytes.length);
}

export function gateFrom(handshake: Gate | Handshake | undefined): Gate {
  if (typeof handshake === 'function') return handshake;
  const reply = handshakeFrom(handshake);
  return () => reply;
}

/** The application's reply, or as a string its reason to refuse. It rejects if the client leaves first. */
export async function askGate(
  gate: Gate,
  link: Link,
  peerHandshake: Buffer,
  groupId?: string,
): Promise<Buffer | string> {
  const { address: remoteAddress, port: remotePort } = link.remoteAddress;
  let refusal: string | undefined;
  const refuse = (reason: string): void => {
    refusal ??= text('reason', reason);
  };
  const reply = await Promise.race([gate({ peerHandshake, remoteAddress, remotePort, groupId, refuse }), link.down]);
  if (link.isDown) throw link.failure;
  return refusal ?? handshakeFrom(reply ?? undefined);
}
