import { once } from 'node:events';
import { type AddressInfo, createServer, type Socket } from 'node:net';
import { Deadline, ignore, limitError, type Origin } from '../../support';
import { endsOf } from '../../transport';
import { encodeMessage, type Kind, type Message, readMessage } from '../wire';

/** Past so many callers at once, the one that has been there longest is dropped. */
const MAX_CALLERS = 256;

/** Who is asking an engine for something. Nothing but the address is more than its own word. */
export interface Caller {
  /** Its IP address. */
  readonly remoteAddress: string;
  /** Its TCP port. */
  readonly remotePort: number;
  /** What it wants: the descriptor, which has every key; queue pairs; to notify; or a sign of life. */
  readonly kind: 'connect' | 'descriptor' | 'notify' | 'probe';
}

export interface ListenerOwner {
  readonly origin: Origin;
  readonly handshakeTimeout: number;
  isBlocked(address: string): boolean;
  /** Gives the answer as JSON, or nothing for a caller that is turned away. */
  answer(request: Message, caller: Caller, signal: AbortSignal): Promise<string | undefined>;
  onError(error: Error, address: string): void;
}

/** Takes one request on each connection, and answers it. */
export class Listener {
  private readonly server = createServer({ noDelay: true }, (socket) =>
    this.owner.origin.run(() => this.serve(socket)),
  );
  /** The oldest first. */
  private readonly callers = new Set<Socket>();

  constructor(private readonly owner: ListenerOwner) {}

  /** Gives the port. Each worker of a cluster is an engine of its own. */
  async listen(host: string, port: number): Promise<number> {
    await once(this.server.listen({ host, port, exclusive: true }), 'listening');
    this.server.on('error', (error) => this.owner.onError(error, ''));
    return (this.server.address() as AddressInfo).port;
  }

  close(): void {
    this.server.close();
    for (const socket of this.callers) socket.destroy();
  }

  private async serve(socket: Socket): Promise<void> {
    const { owner, callers } = this;
    const { address: remoteAddress, port: remotePort } = endsOf(socket.on('error', ignore)).remote;
    if (remoteAddress === '' || owner.isBlocked(remoteAddress)) return void socket.destroy();
    if (callers.size >= MAX_CALLERS) this.dropOldest();
    callers.add(socket);
    const leaving = new AbortController();
    const deadline = new Deadline({ timeout: owner.handshakeTimeout }, 'The request', (error) => socket.destroy(error));
    socket.once('close', () => {
      callers.delete(socket);
      deadline.cancel();
      leaving.abort();
    });
    try {
      const request = await readMessage(socket);
      const caller = (kind: Kind): Caller => ({ remoteAddress, remotePort, kind });
      const json = request && (await owner.answer(request, caller(request.kind), leaving.signal));
      if (request === undefined || json === undefined) socket.destroy();
      else socket.end(encodeMessage(request.kind, json)).resume();
    } catch (error) {
      // A port scan or a health check says nothing, and is no error.
      if (socket.bytesRead > 0) owner.onError(error as Error, remoteAddress);
      socket.destroy();
    }
  }

  private dropOldest(): void {
    const [oldest] = this.callers;
    this.callers.delete(oldest);
    oldest.destroy(limitError('Another caller', 'the limit on callers at once', MAX_CALLERS));
  }
}
