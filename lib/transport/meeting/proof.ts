// A queue pair carries nothing until the secret that its side gave by TCP has come back over it. That shows that its
// endpoint leads to the process that was met. The client goes first, so a false endpoint draws nothing from a server.
import { timingSafeEqual } from 'node:crypto';
import { markHandled } from '../../support';
import type { MemoryRegion, QueuePair } from '../../verbs';
import { type Link, readExactly, writeAll } from '../link';
import { protocolError, SECRET_BYTES } from './messages';

export interface Secrets {
  /** What this side gave, and must get back. */
  own: Buffer;
  /** What the peer gave. */
  peers: Buffer;
}

function check(arrived: Buffer, { own }: Secrets): void {
  if (!timingSafeEqual(arrived, own)) throw protocolError('its queue pair does not have the secret');
}

/** On a link, the secret is the first bytes of each stream. */
export async function proveLink(link: Link, secrets: Secrets, isClient: boolean): Promise<void> {
  if (isClient) await writeAll(link, secrets.peers);
  check(await readExactly(link, SECRET_BYTES), secrets);
  if (!isClient) await writeAll(link, secrets.peers);
}

/** On a plain queue pair, it is the first message each way. This is made before the peer can send. */
export class MessageProof {
  private readonly region: MemoryRegion;
  private readonly arriving: Promise<unknown>;

  constructor(
    private readonly queuePair: QueuePair,
    private readonly secrets: Secrets,
  ) {
    this.region = queuePair.protectionDomain.allocate(2 * SECRET_BYTES);
    this.region.buffer.set(secrets.peers, SECRET_BYTES);
    queuePair.once('close', () => this.region.close());
    this.arriving = queuePair.receive(this.region.slice(0, SECRET_BYTES));
    markHandled(this.arriving);
  }

  async exchange(isClient: boolean): Promise<void> {
    const { queuePair, region } = this;
    const send = (): Promise<void> => queuePair.send(region.slice(SECRET_BYTES));
    if (isClient) await send();
    await this.arriving;
    check(region.buffer.subarray(0, SECRET_BYTES), this.secrets);
    if (!isClient) await send();
    region.close();
  }
}
