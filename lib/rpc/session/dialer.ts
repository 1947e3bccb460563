// The client's side: opens a session, and keeps its rails and lanes up for as long as it lasts.
import { randomInt } from 'node:crypto';
import { connect, type IpDestination } from '../../cm';
import { backOff, Deadline, Deferred, ignore, now, onAbort, pause, type TimeLimit, withDeadline } from '../../support';
import {
  ANY_WORKER,
  describePair,
  dial,
  type Dialing,
  type Established,
  guardOf,
  isFinal,
  type Link,
  type Pair,
  portFor,
  type Progress,
  railsWith,
  type Transport,
} from '../../transport';
import { type LaneConnection, type LaneContext, RdmaLane, TcpLane } from '../lanes';
import { encodeOpening, Frame, greet, Kind, Limit, MAGIC, type Opening, protocolError } from '../protocol';
import { LaneKeeper, type PlanLane } from './lane-keeper';
import type { Rail } from './rails';
import { Session, type Settings } from './session';

/** The least and the most milliseconds to wait for the other rails once one is up. Between them, as long as it took. */
const MIN_RAIL_WAIT = 1000;
const MAX_RAIL_WAIT = 5000;

const FIRST_RAIL_PAUSE = 50;
/** A pair of cards that has never answered may have no cable between them, so it is asked ever more seldom. */
const FIRST_PAIR_PAUSE = 1000;
const LONGEST_PAIR_PAUSE = 300_000;

export interface Route {
  targets: IpDestination[];
  lanes: number;
  handshake: Buffer;
}

/** The client that a dialer works for. */
export interface SessionOwner {
  readonly settings: Settings;
  readonly route: Route;
  /** What handlers get. */
  readonly peer: unknown;
  /** That of its last session, which the server must end before it begins the next. */
  readonly secret: string;
  /** It comes before the first frame. */
  onSessionStart(session: Session, peerHandshake: Buffer, remoteAddress: string): void;
  onSessionEnd(error: Error | undefined): void;
}

/** Where each rail goes by this transport, before any redirect. */
export function destinationsOf({ targets }: Route, transport: Transport, { choice }: Settings): IpDestination[] {
  return targets.map((target) => ({ ...target, port: portFor(transport, choice, target.port) }));
}

/** The application's refusal on any rail says more than whatever kept another rail from reaching it. */
function firstToConnect(links: Promise<Link>[]): Promise<number> {
  const indexes = links.map((link, index) => link.then(() => index));
  return Promise.any(indexes).catch(({ errors }: AggregateError) => Promise.reject(errors.find(isFinal) ?? errors[0]));
}

function discard(links: Promise<Link>[]): Promise<unknown> {
  return Promise.allSettled(links.map(async (link) => (await link).abort()));
}

export class SessionDialer {
  private session!: Session;
  private lanes!: LaneKeeper;
  /** The port of the server's worker that has the session, if that is not the one that was dialled. */
  private workerPort: number | undefined = undefined;
  private readonly lifetime = new AbortController();
  /** Numbers the lanes and the joins. */
  private serial = 0;
  private readonly settings: Settings;
  private readonly destinations: IpDestination[];
  /** Present once the sides have met over TCP, and go on by RDMA. Each rail then has a pair of cards. */
  private met: (Required<Established>['met'] & { rails: Pair[] }) | undefined = undefined;
  /** Whether they have met and stayed on that connection. */
  private hasStayed = false;

  constructor(
    private readonly owner: SessionOwner,
    private readonly transport: Transport,
  ) {
    this.settings = owner.settings;
    this.destinations = destinationsOf(owner.route, transport, owner.settings);
  }

  /** Resolves once a rail is up, and the others have had a moment. */
  async open(signal: AbortSignal, progress: Progress | undefined): Promise<void> {
    signal.throwIfAborted();
    const began = now();
    const stopListening = onAbort(signal, () => this.giveUp());
    const links = this.dialAll(progress);
    try {
      const first = await firstToConnect(links);
      const rail = await this.start(await links[first], first);
      const { met } = this;
      for (let index = 1; index < (met?.rails.length ?? 0); index++) links.push(this.dialLink(index, {}));
      const joins = links.map((link, index) => (index === rail.index ? Promise.resolve(rail) : this.join(index, link)));
      const outcomes = joins.map(
        (join, index) => new Promise<boolean>((done) => void this.keepRail(index, join, done)),
      );
      await Promise.any(outcomes.map(async (isUp) => (await isUp) || Promise.reject())).catch(ignore);
      stopListening();
      // Rails that were asked for by name are waited for. A pair of cards that does not answer must delay nothing.
      if (this.destinations.length > 1) await this.awaitOtherRails(Promise.all(outcomes), now() - began, signal);
      if (this.session.ended) throw this.session.reason;
    } catch (error) {
      this.lifetime.abort();
      if (this.session === undefined) await discard(links);
      throw error;
    } finally {
      stopListening();
    }
  }

  /** Resolves once the server has answered. It asks to join no session, which the server refuses without a trace. */
  async ask(signal: AbortSignal): Promise<void> {
    const stopListening = onAbort(signal, () => this.lifetime.abort());
    try {
      const links = this.dialAll(undefined);
      await this.greet(await links[await firstToConnect(links)], Kind.Join, {}).catch(ignore);
      void discard(links);
    } finally {
      this.lifetime.abort();
      stopListening();
    }
  }

  /** Each step of opening a rail has this. */
  private get limit(): Required<TimeLimit> {
    return { timeout: this.settings.handshakeTimeout, signal: this.lifetime.signal };
  }

  private giveUp(): void {
    this.lifetime.abort();
    this.session?.close();
  }

  /** All at once, so that a dead first host costs no time. Whichever answers first opens the session. */
  private dialAll(progress: Progress | undefined): Promise<Link>[] {
    const affinity = this.destinations.length > 1 ? randomInt(1, 2 ** 32) : ANY_WORKER;
    return this.destinations.map((_, index) => this.dialLink(index, { affinity, progress }));
  }

  private async dialLink(index: number, more: Pick<Dialing, 'affinity' | 'progress'>): Promise<Link> {
    const { settings, met } = this;
    const advertised = this.destinations[met === undefined ? index : 0];
    const destination = { ...advertised, port: this.workerPort ?? advertised.port };
    const over = met && { meeting: met.meeting, pair: met.rails[index] };
    const dialing = { destination, handshake: MAGIC, choice: settings.choice, over, ...this.limit, ...more };
    const { link, peerHandshake, hasStayed = false, met: found } = await dial(this.transport, dialing);
    this.hasStayed = hasStayed;
    this.met ??= found && { ...found, rails: railsWith(found.pair, found.pairs, Limit.Rails) };
    if (link.device === undefined || MAGIC.equals(peerHandshake)) return link;
    link.abort();
    throw protocolError('it is a server of plain sockets');
  }

  /** A lane joins the same two ends as its rail's link. */
  private dialLane(rail: Rail, id: number, opening: Buffer, context: LaneContext): Promise<LaneConnection> {
    const { met, session } = this;
    if (met !== undefined)
      return RdmaLane.dial((options) => met.meeting.connect(met.rails[rail.index], options), opening, context);
    if (this.hasStayed) {
      session.outbox.send(Frame.OpenLane, id);
      return session.laneInStream(id, context);
    }
    const { localAddress, remoteAddress } = rail.link;
    const destination = { host: remoteAddress.address, port: remoteAddress.port, localAddress: localAddress.address };
    if (rail.device === undefined) return TcpLane.dial(destination, opening, context);
    return RdmaLane.dial((options) => connect({ ...destination, ...options }), opening, context);
  }

  /** Opens the session on the link that came first, and gives that link's rail. */
  private async start(link: Link, first: number): Promise<Rail> {
    const { owner, met } = this;
    const { address, port } = link.remoteAddress;
    if (port !== this.destinations[first].port) this.workerPort = port;
    const rails = (met?.rails ?? this.destinations).length;
    const fields = { secret: owner.secret, rail: first, rails, body: owner.route.handshake };
    const welcome = await this.greet(link, Kind.Open, fields);
    this.lifetime.signal.throwIfAborted();
    const transport = link.device === undefined ? 'tcp' : 'rdma';
    const terms = { isClient: true, secret: welcome.secret, rails, peer: welcome, meeting: met?.meeting };
    this.session = new Session(this.settings, { ...terms, transport }, owner.peer);
    this.lanes = new LaneKeeper(this.session, owner.route.lanes, this.planLane.bind(this), this.lifetime.signal);
    met?.rails.forEach((pair, index) => Object.assign(this.session.rails.stats[index], describePair(pair)));
    this.session.onEnd = (error) => {
      this.lifetime.abort();
      owner.onSessionEnd(error);
    };
    owner.onSessionStart(this.session, welcome.body, address);
    return this.session.rails.attach(first, link);
  }

  /** The peer works already, so the caller's timeout only ends this wait. The caller's own abort still closes it. */
  private async awaitOtherRails(outcomes: Promise<unknown>, firstTook: number, signal: AbortSignal): Promise<void> {
    const timeout = Math.min(Math.max(firstTook, MIN_RAIL_WAIT), MAX_RAIL_WAIT);
    const waited = new Deferred<unknown>();
    const deadline = new Deadline({ timeout, signal }, 'The wait for rails', waited.resolve);
    await Promise.race([outcomes, waited.promise]);
    deadline.cancel();
    if (signal.aborted && signal.reason?.code !== 'ETIMEDOUT') this.giveUp();
  }

  private greet(link: Link, kind: Kind, fields: Partial<Opening>): Promise<Opening> {
    const opening = encodeOpening(kind, this.settings, fields);
    return withDeadline(this.limit, 'The handshake', (signal) => greet(link, opening, signal));
  }

  private fieldsFor(rail: number): Partial<Opening> & { subject: number } {
    const { secret, rails } = this.session.terms;
    return { secret, rail, rails, subject: ++this.serial };
  }

  private async join(index: number, dialling: Promise<Link>): Promise<Rail> {
    const link = await dialling;
    try {
      await this.greet(link, Kind.Join, this.fieldsFor(index));
      this.lifetime.signal.throwIfAborted();
      return this.session.rails.attach(index, link);
    } catch (error) {
      link.abort();
      throw error;
    }
  }

  /** `onResult` is called whenever the rail has come up whole, or has failed. */
  private async keepRail(index: number, firstJoin: Promise<Rail>, onResult: (isUp: boolean) => void): Promise<void> {
    const { signal } = this.lifetime;
    const progress = guardOf(this.settings.choice, this.owner.route.targets[this.met === undefined ? index : 0].port);
    const rejoin = (): Promise<Rail> => this.join(index, this.dialLink(index, { progress }));
    let failures = 0;
    let isDoubtful = this.met !== undefined;
    for (let joining = firstJoin; ; joining = rejoin()) {
      try {
        const rail = await joining;
        isDoubtful = false;
        void this.lanes.add(rail).then(() => {
          failures = 0;
          onResult(true);
        });
        await rail.down.promise;
      } catch (error) {
        if (!signal.aborted) this.session.rails.stats[index].error = error as Error;
      }
      onResult(false);
      if (signal.aborted) return;
      if (isDoubtful) await pause(Math.min(FIRST_PAIR_PAUSE * 2 ** failures++, LONGEST_PAIR_PAUSE), signal);
      else await backOff(FIRST_RAIL_PAUSE, failures++, signal);
      if (signal.aborted) return;
    }
  }

  private planLane(rail: Rail, kind: Kind): ReturnType<PlanLane> {
    const fields = this.fieldsFor(rail.index);
    const opening = encodeOpening(kind, this.settings, fields);
    return { id: fields.subject, dial: (context) => this.dialLane(rail, fields.subject, opening, context) };
  }
}
