// The client's side of `transport: 'auto'`.
import { type DestinationOptions, timeoutError } from '../../cm';
import { afterSilence, Deferred, diagnostics, ignore, onAbort, RdmaError } from '../../support';
import { absences, showsAbsence } from './absences';
import { type Choice, hasPlainPort, type Transport } from './choice';
import type { Progress } from './dial-rdma';
import { isFinal } from './refusals';

/** The message of the diagnostics channel `rdma-verbs:fallback`. */
export interface Fallback {
  /** Whether a client has connected by TCP, or a server takes only TCP on some address. */
  side: 'client' | 'server';
  /** The host, as it was given. */
  host: string | undefined;
  /** TCP's port. */
  port: number;
  /** Why RDMA was not used. */
  error: Error;
  /** Whether that is known from an earlier connection, so that RDMA was not tried. */
  remembered: boolean;
}

/** How a layer connects. `Result` is whatever it has once that has worked. */
export interface Ways<Result> {
  connect(transport: Transport, signal: AbortSignal, progress?: Progress): Promise<Result>;
  /**
   * Resolves once the server's program has answered by TCP, which commits to nothing. Without this, all that can be
   * known is that its kernel has accepted a connection.
   */
  askByTcp?(signal: AbortSignal): Promise<void>;
  /** Closes a connection of TCP's that is not needed after all. */
  discard?(result: Result): void;
}

type Where = Pick<DestinationOptions, 'host' | 'localAddress' | 'family'> & { port: number };

/** How long a request must stay unanswered, once TCP has been taken, before RDMA counts as missing and not as slow. */
const ABSENT_AFTER = 5000;

/** The addresses whose silent request is still being waited for. One for each is enough. */
const watched = new Set<string>();

export function sharedPortsError(): RdmaError {
  const message = "iWARP shares TCP's ports, so transport 'auto' uses it only with an rdmaPort that differs from port.";
  return new RdmaError('ERR_RDMA_UNSUPPORTED', message);
}

/** Keeps an `auto` client from dialling TCP's port by iWARP. */
export function guardOf({ transport, rdmaPort, setup }: Choice, port: number): Progress {
  const isTcpsPort = transport === 'auto' && setup === 'cm' && (rdmaPort ?? port) === port;
  return {
    onRoute(device) {
      if (isTcpsPort && device.transport === 'iwarp') throw sharedPortsError();
    },
  };
}

export function announceFallback(fallback: Fallback): void {
  diagnostics.fallback.publish(fallback);
}

/** One connecting by RDMA, which TCP may overtake for as long as no server has answered it. */
class Race<Result> {
  /** Resolves if TCP wins, with its connection if that has been made. */
  private readonly overtaken = new Deferred<{ byTcp?: Result }>();
  private readonly rdmaAttempt = new AbortController();
  private readonly tcpAttempt = new AbortController();
  /** Fires when RDMA has lost, and only goes on to show whether it is there at all. */
  private readonly lost = new AbortController();
  private stopTimer: (() => void) | undefined = undefined;

  constructor(
    private readonly choice: Choice,
    private readonly ways: Ways<Result>,
    private readonly key: string,
  ) {}

  /** Only the application's own refusal is final. Whatever else stops RDMA leads to TCP. */
  async run(port: number, signal: AbortSignal): Promise<{ result: Result; rdmaFailure?: Error }> {
    const stopListening = onAbort(signal, () => {
      this.stopOvertaking();
      this.rdmaAttempt.abort(signal.reason);
    });
    const byRdma = this.ways.connect('rdma', this.rdmaAttempt.signal, {
      ...guardOf(this.choice, port),
      unref: this.lost.signal,
      onRequest: () => this.onRequest(),
      onAnswer: () => this.onAnswer(),
    });
    let rdmaFailure: Error;
    let isAbsent: boolean;
    try {
      const winner = await Promise.race([byRdma.then((result) => ({ result })), this.overtaken.promise]);
      if ('result' in winner) return winner;
      rdmaFailure = timeoutError('Connecting by RDMA');
      if (winner.byTcp !== undefined) {
        this.watch(byRdma, rdmaFailure);
        return { result: winner.byTcp, rdmaFailure };
      }
      this.rdmaAttempt.abort();
      isAbsent = true;
    } catch (error) {
      if (signal.aborted || isFinal(error)) throw error;
      rdmaFailure = error as Error;
      isAbsent = showsAbsence(rdmaFailure);
    } finally {
      stopListening();
      this.stopOvertaking();
    }
    const result = await this.ways.connect('tcp', signal).catch((tcpFailure: Error) => {
      if (!signal.aborted) tcpFailure.message += ` (by TCP). By RDMA: ${rdmaFailure.message}`;
      throw Object.assign(tcpFailure, { cause: tcpFailure.cause ?? rdmaFailure });
    });
    if (isAbsent) absences.set(this.key, rdmaFailure);
    return { result, rdmaFailure };
  }

  private onRequest(): void {
    // If TCP cannot be reached either, RDMA is waited for.
    this.stopTimer ??= afterSilence(this.choice.fallbackDelay, () => this.tryTcp().catch(ignore));
  }

  private onAnswer(): void {
    this.stopOvertaking();
    if (!this.lost.signal.aborted) return;
    absences.delete(this.key);
    this.rdmaAttempt.abort();
  }

  private async tryTcp(): Promise<void> {
    const { ways } = this;
    const { signal } = this.tcpAttempt;
    if (signal.aborted) return;
    if (ways.askByTcp === undefined) {
      const connection = await ways.connect('tcp', signal);
      if (signal.aborted) ways.discard?.(connection);
      else this.overtake(connection);
      return;
    }
    await ways.askByTcp(signal);
    // A server that was busy until now has had no chance to answer by RDMA, so its time starts again.
    if (!signal.aborted) this.stopTimer = afterSilence(this.choice.fallbackDelay, () => this.overtake(undefined));
  }

  private overtake(byTcp: Result | undefined): void {
    this.lost.abort();
    this.overtaken.resolve({ byTcp });
  }

  private stopOvertaking(): void {
    this.stopTimer?.();
    this.tcpAttempt.abort();
  }

  /** The kernel accepts TCP for a server that is too busy to answer, so only a long silence shows an absence. */
  private watch(byRdma: Promise<Result>, silence: Error): void {
    const { key } = this;
    if (watched.has(key) || this.rdmaAttempt.signal.aborted) return this.rdmaAttempt.abort();
    watched.add(key);
    const stopWaiting = afterSilence(ABSENT_AFTER, () => absences.set(key, silence));
    byRdma.catch((error: RdmaError) => {
      watched.delete(key);
      stopWaiting();
      const neverAnswered = !this.rdmaAttempt.signal.aborted;
      if (neverAnswered && (error.code === 'ETIMEDOUT' || showsAbsence(error))) absences.set(key, error);
    });
  }
}

/** Connects by the transport that was chosen, or with `'auto'` by the one that works. */
export async function chooseTransport<Result>(
  choice: Choice,
  { host, port, localAddress, family }: Where,
  ways: Ways<Result>,
  signal: AbortSignal,
): Promise<Result> {
  if (choice.transport !== 'auto') return ways.connect(choice.transport, signal);
  // A meeting falls back by itself, on the connection that it has.
  if (!hasPlainPort(choice, port)) return ways.connect('rdma', signal);
  const key = `${host?.toLowerCase()} ${port} ${choice.setup} ${choice.rdmaPort} ${localAddress} ${family}`;
  const earlier = absences.get(key);
  if (earlier !== undefined) {
    try {
      const result = await ways.connect('tcp', signal);
      announceFallback({ side: 'client', host, port, error: earlier, remembered: true });
      return result;
    } catch (error) {
      if (signal.aborted || isFinal(error)) throw error;
      absences.delete(key);
    }
  }
  const { result, rdmaFailure } = await new Race(choice, ways, key).run(port, signal);
  if (rdmaFailure !== undefined)
    announceFallback({ side: 'client', host, port, error: rdmaFailure, remembered: false });
  return result;
}
