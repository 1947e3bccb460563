// The client's side: opens a session, and keeps its rails and lanes up for as long as it lasts.
import { randomInt } from 'node:crypto';
import { ANY_WORKER, guardOf, isRefusal, isSharedPort, type Progress } from '../../net';
import { now, onAbort, type RdmaError } from '../../support';
import { encodeOpening, Kind, type Opening } from '../protocol';
import { greet, type LinkDialing, type Target, type Transport, type Wire } from '../transport';
import { backOff, Deferred, patiently, whenImpatient } from '../waiting';
import type { Rail } from './rails';
import { Session, type Settings } from './session';

/** A rail whose lanes fail to open so often in a row, although the peer answers, is of no use. */
const MAX_LANE_FAILURES = 3;

/** The least and the most milliseconds to wait for the other rails once one is up. Between them, as long as it took. */
const MIN_RAIL_WAIT = 1000;
const MAX_RAIL_WAIT = 5000;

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

/** Every rail's link, of which one at least is connected. */
interface Wires {
  wires: Promise<Wire>[];
  first: number;
}

function discard(wires: Promise<Wire>[]): Promise<unknown> {
  return Promise.allSettled(wires.map(async (wire) => (await wire).abort()));
}

export class Dialler {
  private session!: Session;
  /** The port of the server's worker that has the session, if that is not the one that was dialled. */
  private workerPort: number | undefined = undefined;
  private readonly lifetime = new AbortController();
  /** Numbers the lanes and the joins. */
  private serial = 0;

  constructor(
    private readonly settings: Settings,
    private readonly route: Route,
    private readonly transport: Transport,
  ) {}

  /**
   * Resolves once a rail is up, and the others have had a moment. `onStart` comes before the first frame, and must have
   * `stop` called when the session ends.
   */
  async open(
    peer: unknown,
    replaces: string,
    { signal, progress }: Pick<LinkDialing, 'signal' | 'progress'>,
    onStart: (start: Start) => void,
  ): Promise<void> {
    const began = now();
    const stopListening = onAbort(signal, () => this.giveUp());
    let wires: Promise<Wire>[] = [];
    try {
      signal.throwIfAborted();
      const dialled = await this.dialAll(progress);
      wires = dialled.wires;
      const rail = await this.start(dialled, peer, replaces, onStart);
      const joins = wires.map((wire, index) => (index === rail.index ? Promise.resolve(rail) : this.join(index, wire)));
      const outcomes = joins.map(
        (join, index) => new Promise<boolean>((done) => void this.keepRail(index, join, done)),
      );
      await Promise.any(outcomes.map(async (isUp) => (await isUp) || Promise.reject())).catch(() => {});
      stopListening();
      if (wires.length > 1) await this.awaitOtherRails(Promise.all(outcomes), now() - began, signal);
      if (this.session.ended) throw this.session.reason;
    } catch (error) {
      this.stop();
      if (this.session === undefined) await discard(wires);
      throw error;
    } finally {
      stopListening();
    }
  }

  /** Resolves once the server has answered. It asks to join no session, which the server refuses without a trace. */
  async ask(signal: AbortSignal): Promise<void> {
    const stopListening = onAbort(signal, () => this.stop());
    try {
      const { wires, first } = await this.dialAll(undefined);
      await this.greet(await wires[first], Kind.Join, {}).catch(() => {});
      void discard(wires);
    } finally {
      this.stop();
      stopListening();
    }
  }

  /** Whether `open` failed so because of one worker, while others share its port. */
  mayReachAnotherWorker(error: Error): boolean {
    const { code } = error as RdmaError;
    const isLeaving = code === 'ECONNRESET' || (code === 'ECONNREFUSED' && isRefusal(error));
    return isLeaving && this.route.targets.some((_, index) => isSharedPort(this.advertised(index)));
  }

  stop(): void {
    this.lifetime.abort();
  }

  private limited<Result>(what: string, steps: (signal: AbortSignal) => Promise<Result>): Promise<Result> {
    return patiently(what, { timeout: this.settings.handshakeTimeout, signal: this.lifetime.signal }, steps);
  }

  private giveUp(): void {
    this.stop();
    this.session?.close();
  }

  /** Where a rail goes, before any redirect. */
  private advertised(index: number): Target {
    const target = this.route.targets[index];
    const rdmaPort = this.transport.name === 'rdma' ? this.settings.choice.rdmaPort : undefined;
    return { ...target, port: rdmaPort ?? target.port };
  }

  /** All at once, so that a dead first host costs no time. Whichever answers first opens the session. */
  private async dialAll(progress: Progress | undefined): Promise<Wires> {
    const { targets } = this.route;
    const affinity = targets.length > 1 ? randomInt(1, 2 ** 32) : ANY_WORKER;
    const wires = targets.map((_, index) => this.dialLink(index, { affinity, progress }));
    const first = await Promise.any(wires.map((wire, index) => wire.then(() => index))).catch(mostTelling);
    return { wires, first };
  }

  private dialLink(index: number, dialing: Pick<LinkDialing, 'affinity' | 'progress'>): Promise<Wire> {
    const timeout = this.settings.handshakeTimeout;
    const target = this.advertised(index);
    target.port = this.workerPort ?? target.port;
    return this.limited('Connecting', (signal) => this.transport.dialLink(target, { ...dialing, timeout, signal }));
  }

  /** Opens the session on the link that came first, and gives that link's rail. */
  private async start(
    { wires, first }: Wires,
    peer: unknown,
    replaces: string,
    onStart: (start: Start) => void,
  ): Promise<Rail> {
    const wire = await wires[first];
    const { address, port } = wire.remoteAddress;
    if (port !== this.advertised(first).port) this.workerPort = port;
    const rails = wires.length;
    const welcome = await this.greet(wire, Kind.Open, {
      secret: replaces,
      rail: first,
      rails,
      body: this.route.handshake,
    });
    this.lifetime.signal.throwIfAborted();
    const terms = { isClient: true, transport: this.transport.name, secret: welcome.secret, rails, peer: welcome };
    this.session = new Session(this.settings, terms, peer);
    onStart({ session: this.session, welcome, remoteAddress: address });
    return this.session.rails.attach(first, wire);
  }

  /** The peer works already, so the caller's timeout only ends this wait. The caller's own abort still closes it. */
  private async awaitOtherRails(outcomes: Promise<unknown>, firstTook: number, signal: AbortSignal): Promise<void> {
    const timeout = Math.min(Math.max(firstTook, MIN_RAIL_WAIT), MAX_RAIL_WAIT);
    const waited = new Deferred();
    const stopWaiting = whenImpatient('The wait for rails', { timeout, signal }, () => waited.resolve());
    await Promise.race([outcomes, waited.promise]);
    stopWaiting();
    if (signal.aborted && signal.reason?.code !== 'ETIMEDOUT') this.giveUp();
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
  private async keepRail(index: number, firstJoin: Promise<Rail>, onResult: (isUp: boolean) => void): Promise<void> {
    const { signal } = this.lifetime;
    const progress = guardOf(this.settings.choice, this.route.targets[index].port);
    const rejoin = (): Promise<Rail> => this.join(index, this.dialLink(index, { progress }));
    for (let joining = firstJoin, failures = 0; ; joining = rejoin()) {
      try {
        const rail = await joining;
        const lanes = Array.from({ length: this.route.lanes }, () => new Deferred());
        for (const ready of lanes) void this.keepLane(rail, ready.resolve);
        void Promise.all(lanes.map(({ promise }) => promise)).then(() => {
          failures = 0;
          onResult(true);
        });
        await rail.down.promise;
      } catch (error) {
        if (!signal.aborted) this.session.rails.stats[index].error = error as Error;
      }
      onResult(false);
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

/** The application's refusal on any rail says more than whatever kept another rail from reaching it. */
function mostTelling({ errors }: AggregateError): never {
  throw errors.find(isRefusal) ?? errors[0];
}
