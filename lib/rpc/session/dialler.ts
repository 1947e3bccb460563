// The client's side: opens a session, and keeps its rails and lanes up for as long as it lasts.
import { randomInt } from 'node:crypto';
import { ANY_WORKER, dialBy, guardOf, type Progress } from '../../net';
import { onAbort } from '../../support';
import { encodeOpening, Kind, type Opening } from '../protocol';
import { greet, type LinkDialing, type Target, type Transport, TRANSPORTS, type Wire } from '../transport';
import { backOff, Deferred, patiently } from '../waiting';
import type { Rail } from './rails';
import { Session, type Settings } from './session';

/** A rail whose lanes fail to open so often in a row, although the peer answers, is of no use. */
const MAX_LANE_FAILURES = 3;

export interface Route {
  targets: Target[];
  lanes: number;
  handshake: Buffer;
}

/** What has come of the first link. */
export interface Start {
  session: Session;
  welcome: Opening;
  remoteAddress: string;
}

/** Every rail's link by one transport, of which one at least is connected. */
interface Wires {
  transport: Transport;
  wires: Promise<Wire>[];
  first: number;
}

function discard(wires: Promise<Wire>[]): Promise<unknown> {
  return Promise.allSettled(wires.map(async (wire) => (await wire).abort()));
}

export class Dialler {
  private session!: Session;
  private transport!: Transport;
  /** The port of the server's worker that has the session, if that is not the one that was dialled. */
  private workerPort: number | undefined = undefined;
  private readonly lifetime = new AbortController();
  /** Numbers the lanes and the joins. */
  private serial = 0;

  constructor(
    private readonly settings: Settings,
    private readonly route: Route,
  ) {}

  /**
   * Resolves once every rail has joined or failed. `onStart` comes before the first frame, and must have `stop` called
   * when the session ends.
   */
  async open(peer: unknown, replaces: string, signal: AbortSignal, onStart: (start: Start) => void): Promise<void> {
    const { settings, route } = this;
    const stopListening = onAbort(signal, () => (this.stop(), this.session?.close()));
    let wires: Promise<Wire>[] = [];
    try {
      const ways = {
        rdma: (signal: AbortSignal, progress?: Progress) => this.dialAll(TRANSPORTS.rdma, signal, progress),
        tcp: (signal: AbortSignal) => this.dialAll(TRANSPORTS.tcp, signal),
        discard: (needless: Wires) => void discard(needless.wires),
      };
      const { first, ...chosen } = await dialBy(settings.choice, route.targets[0], ways, this.lifetime.signal);
      ({ transport: this.transport, wires } = chosen);
      const wire = await wires[first];
      const { port } = wire.remoteAddress;
      if (port !== this.targetOf(this.transport, first).port) this.workerPort = port;
      const fields = { secret: replaces, rail: first, rails: wires.length, body: route.handshake };
      const welcome = await this.greet(wire, Kind.Open, fields);
      this.lifetime.signal.throwIfAborted();
      const terms = {
        isClient: true,
        transport: this.transport.name,
        secret: welcome.secret,
        rails: wires.length,
        peer: welcome,
      };
      const session = (this.session = new Session(settings, terms, peer));
      onStart({ session, welcome, remoteAddress: wire.remoteAddress.address });
      const rail = session.rails.attach(first, wire);
      const joins = wires.map((other, index) => (index === first ? Promise.resolve(rail) : this.join(index, other)));
      await Promise.all(joins.map((join, index) => new Promise<void>((done) => void this.keepRail(index, join, done))));
      if (session.ended) throw session.reason;
    } catch (error) {
      this.stop();
      if (this.session === undefined) await discard(wires);
      throw error;
    } finally {
      stopListening();
    }
  }

  stop(): void {
    this.lifetime.abort();
  }

  private limited<Result>(what: string, steps: (signal: AbortSignal) => Promise<Result>): Promise<Result> {
    return patiently(what, { timeout: this.settings.handshakeTimeout, signal: this.lifetime.signal }, steps);
  }

  private targetOf({ name }: Transport, index: number): Target {
    const target = this.route.targets[index];
    const rdmaPort = name === 'rdma' ? this.settings.choice.rdmaPort : undefined;
    return { ...target, port: this.workerPort ?? rdmaPort ?? target.port };
  }

  /** All at once, so that a dead first host costs no time. Whichever answers first opens the session. */
  private async dialAll(transport: Transport, giveUp: AbortSignal, progress?: Progress): Promise<Wires> {
    const { targets } = this.route;
    const affinity = targets.length > 1 ? randomInt(1, 2 ** 32) : ANY_WORKER;
    const either = new AbortController();
    for (const each of [giveUp, this.lifetime.signal]) onAbort(each, () => either.abort(each.reason));
    const { signal } = either;
    const wires = targets.map((_, index) => this.dialLink(transport, index, { signal, affinity, progress }));
    const first = await Promise.any(wires.map((wire, index) => wire.then(() => index))).catch(firstError);
    return { transport, wires, first };
  }

  private dialLink(transport: Transport, index: number, dialing: Omit<LinkDialing, 'timeout'>): Promise<Wire> {
    const timeout = this.settings.handshakeTimeout;
    return patiently('Connecting', { timeout, signal: dialing.signal }, (signal) =>
      transport.dialLink(this.targetOf(transport, index), { ...dialing, timeout, signal }),
    );
  }

  private greet(wire: Wire, kind: Kind, fields: Partial<Opening>): Promise<Opening> {
    return this.limited('The handshake', (signal) => greet(wire, encodeOpening(kind, this.settings, fields), signal));
  }

  private fieldsFor(rail: number): Partial<Opening> & { subject: number } {
    const { secret, rails } = this.session.terms;
    return { secret, rail, rails, subject: ++this.serial };
  }

  private async join(index: number, dialling: Promise<Wire>): Promise<Rail> {
    const wire = await dialling;
    try {
      await this.greet(wire, Kind.Join, this.fieldsFor(index));
      this.lifetime.signal.throwIfAborted();
      return this.session.rails.attach(index, wire);
    } catch (error) {
      wire.abort();
      throw error;
    }
  }

  /** `onResult` is called whenever the rail has come up whole, or has failed. */
  private async keepRail(index: number, firstJoin: Promise<Rail>, onResult: () => void): Promise<void> {
    const { signal } = this.lifetime;
    const progress = guardOf(this.settings.choice, this.route.targets[index].port);
    const rejoin = (): Promise<Rail> => this.join(index, this.dialLink(this.transport, index, { signal, progress }));
    for (let joining = firstJoin, failures = 0; ; joining = rejoin()) {
      try {
        const rail = await joining;
        const lanes = Array.from({ length: this.route.lanes }, () => new Deferred());
        for (const ready of lanes) void this.keepLane(rail, ready.resolve);
        void Promise.all(lanes.map(({ promise }) => promise)).then(() => ((failures = 0), onResult()));
        await rail.down.promise;
      } catch (error) {
        if (!signal.aborted) this.session.rails.stats[index].error = error as Error;
      }
      onResult();
      if (!signal.aborted) await backOff(failures++, signal);
      if (signal.aborted) return;
    }
  }

  private async keepLane(rail: Rail, onReady: () => void): Promise<void> {
    const { session, settings } = this;
    for (let failures = 0; rail.isUp;) {
      const fields = this.fieldsFor(rail.index);
      const opening = encodeOpening(Kind.Lane, settings, fields);
      const lane = session.lanes.open(fields.subject, rail, (site) =>
        this.transport.dialLane(rail.wire, opening, site),
      );
      const wasReady = await lane.ready.promise;
      if (wasReady) onReady();
      const reason = await lane.lost.promise;
      // A server that is stopped cannot accept, and that is not the rail's fault.
      await new Promise<void>((resolve) => session.barrier.pass(resolve));
      if (wasReady) failures = 0;
      else if (++failures >= MAX_LANE_FAILURES) session.rails.drop(rail, reason);
      else if (rail.isUp) await backOff(failures, this.lifetime.signal);
    }
  }
}

function firstError({ errors }: AggregateError): never {
  throw errors[0];
}
