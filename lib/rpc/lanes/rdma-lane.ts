import type { ConnectionOptions } from '../../cm';
import type { Domain } from '../../memory';
import { allOf, ignore, markHandled } from '../../support';
import { Poster, type Slice, type Stoppable } from '../../transfer';
import type { Carrier, CarrierRequest } from '../../transport';
import type { QueuePair, RegionSlice, RemoteMemory } from '../../verbs';
import { protocolError } from '../protocol';
import type { LaneConnection, LaneContext } from './connection';

function connectionOptions({ domain, signal, posts }: LaneContext): ConnectionOptions {
  const { protectionDomain } = domain as Domain;
  // rxe uses up any smaller count on a lossy link. The rail's keep-alives end the wait.
  return { protectionDomain, signal, sendDepth: posts ? 128 : 1, receiveDepth: 1, maxSegments: 1, retryCount: 7 };
}

/**
 * A lane over a queue pair of its own, whose request has the opening as its private data. Only one side posts on it.
 * That side's queue pair is in a domain where the peer can reach nothing, and the other's where its leases are.
 */
export class RdmaLane implements LaneConnection {
  onLost: LaneConnection['onLost'] = ignore;
  readonly readsLate: boolean;
  readonly needsConfirming: boolean;
  readonly scratch: RemoteMemory | undefined;
  private readonly queuePair: QueuePair;
  private readonly domain: Domain;
  private readonly posts: boolean;
  /** There a write completes once it has left, and may yet be lost, so each slice is confirmed by itself. */
  private readonly iwarp: boolean;
  private readonly landing: RegionSlice;
  private readonly poster: Poster;
  /** On iWARP the side that dialled must be the first to send. This is the server's wait for that, where it posts. */
  private readonly greeting: Promise<unknown> | undefined = undefined;
  private peerScratch!: RemoteMemory;

  private constructor(
    private readonly connection: Carrier,
    context: LaneContext,
    private readonly hasDialled: boolean,
  ) {
    const { device, queuePair } = connection;
    this.queuePair = queuePair;
    this.domain = context.domain as Domain;
    this.posts = context.posts;
    this.readsLate = this.iwarp = device.transport === 'iwarp';
    this.needsConfirming = !this.iwarp;
    this.scratch = this.posts ? undefined : this.domain.scratch.remote(0, 1);
    this.landing = this.domain.scratch.slice(1);
    this.poster = new Poster(queuePair, this.domain, context.staging, (writing) => this.confirmOnIwarp(writing));
    if (this.iwarp && this.posts && !hasDialled) {
      this.greeting = queuePair.receive(this.landing);
      markHandled(this.greeting);
    }
    connection.once('close', (error) => this.onLost(error));
  }

  static async dial(
    connect: (options: ConnectionOptions) => Promise<Carrier>,
    privateData: Buffer,
    context: LaneContext,
  ): Promise<RdmaLane> {
    return RdmaLane.over(await connect({ ...connectionOptions(context), privateData }), context, true);
  }

  static async accept(request: CarrierRequest, context: LaneContext): Promise<RdmaLane> {
    return RdmaLane.over(await request.accept(connectionOptions(context)), context, false);
  }

  private static over(connection: Carrier, context: LaneContext, hasDialled: boolean): RdmaLane {
    try {
      return new RdmaLane(connection, context, hasDialled);
    } catch (error) {
      connection.close();
      throw error;
    }
  }

  get broken(): boolean {
    return this.queuePair.closed || this.queuePair.state === 'error';
  }

  get hasUnposted(): boolean {
    return this.poster.hasUnposted;
  }

  get maxSliceBytes(): number {
    return this.poster.maxMessageBytes;
  }

  get waitingSlices(): number {
    return this.poster.waitingSlices;
  }

  async begin(peerScratch: RemoteMemory | undefined): Promise<void> {
    if (this.posts) {
      if (!peerScratch?.length) throw protocolError('it gave a lane no scratch byte');
      this.peerScratch = peerScratch;
    }
    if (!this.iwarp) return;
    if (this.hasDialled) await (this.posts ? this.confirm() : this.queuePair.send(this.landing));
    else await this.greeting;
  }

  move(slice: Slice, key: RemoteMemory | undefined, transfer: Stoppable): Promise<void> {
    return this.poster.move(slice, key as RemoteMemory, transfer);
  }

  /** A card answers a read only after it has placed the writes that came before it on the same queue pair. */
  confirm(): Promise<void> {
    return this.queuePair.read(this.landing, this.peerScratch);
  }

  close(): void {
    this.connection.close();
  }

  private confirmOnIwarp(writing: Promise<void>): Promise<void> {
    return this.iwarp ? allOf([writing, this.confirm()]) : writing;
  }
}
