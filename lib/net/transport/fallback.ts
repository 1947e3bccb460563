// The client's side of `transport: 'auto'`.
import { timeoutError } from '../../cm';
import { clearTimeout, diagnostics, onAbort, RdmaError, Recent, setTimeout } from '../../support';
import type { Progress } from '../handshake';
import type { Choice } from './options';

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

export interface Ways<Result> {
  rdma(signal: AbortSignal, progress?: Progress): Promise<Result>;
  tcp(signal: AbortSignal): Promise<Result>;
  /** Closes a connection of TCP's that is not needed after all. */
  discard(result: Result): void;
}

type Where = { host?: string; port: number; localAddress?: string };

/** Why RDMA failed, for the addresses at which TCP then worked. */
const reachedByTcp = new Recent<string, Error>(30_000, 1024);

export function sharedPortsError(): RdmaError {
  const message = "iWARP shares TCP's ports, so transport 'auto' uses it only with an rdmaPort that differs from port.";
  return new RdmaError('ERR_RDMA_UNSUPPORTED', message);
}

/** Keeps an `auto` client from dialling TCP's port by iWARP. */
export function guardOf({ transport, rdmaPort }: Choice, port: number): Progress {
  return {
    onRoute(device) {
      if (transport === 'auto' && device.transport === 'iwarp' && (rdmaPort ?? port) === port) throw sharedPortsError();
    },
  };
}

export function announceFallback(fallback: Fallback): void {
  diagnostics.fallback.publish(fallback);
}

/** Tries RDMA, and TCP once that has failed or is slow. A server's answer, whatever it is, rules TCP out. */
async function race<Result>(
  choice: Choice,
  { port }: Where,
  ways: Ways<Result>,
  signal: AbortSignal,
): Promise<{ result: Result; rdmaFailure?: Error }> {
  const [byRdma, byTcp] = [new AbortController(), new AbortController()];
  let tcp: Promise<Result> | undefined;
  let timer: NodeJS.Timeout | undefined;
  const startTcp = (): Promise<Result> => (tcp ??= ways.tcp(byTcp.signal));
  const overtake = (): Promise<unknown> =>
    startTcp().then(
      () => byTcp.signal.aborted || byRdma.abort(),
      () => (tcp = undefined),
    );
  const ruleOutTcp = (): void => {
    if (byTcp.signal.aborted) return;
    clearTimeout(timer);
    byTcp.abort(signal.reason);
    tcp?.then(ways.discard, () => {});
  };
  const stopListening = onAbort(signal, () => (ruleOutTcp(), byRdma.abort(signal.reason)));
  const progress: Progress = {
    ...guardOf(choice, port),
    onRequest: () => void (timer ??= setTimeout(overtake, choice.fallbackDelay)),
    onAnswer: ruleOutTcp,
  };
  try {
    return { result: await ways.rdma(byRdma.signal, progress) };
  } catch (error) {
    if (byTcp.signal.aborted) throw error;
    const rdmaFailure = byRdma.signal.aborted ? timeoutError('Connecting by RDMA') : (error as Error);
    const result = await startTcp().catch((tcpFailure: Error) => {
      if (!signal.aborted) tcpFailure.message += ` (by TCP). By RDMA: ${rdmaFailure.message}`;
      throw Object.assign(tcpFailure, { cause: tcpFailure.cause ?? rdmaFailure });
    });
    return { result, rdmaFailure };
  } finally {
    clearTimeout(timer);
    stopListening();
  }
}

/** Connects in the way that was chosen. */
export async function dialBy<Result>(
  choice: Choice,
  where: Where,
  ways: Ways<Result>,
  signal: AbortSignal,
): Promise<Result> {
  if (choice.transport !== 'auto') return ways[choice.transport](signal);
  const { host, port, localAddress } = where;
  const key = `${host?.toLowerCase()} ${port} ${choice.rdmaPort} ${localAddress}`;
  const earlier = reachedByTcp.get(key);
  if (earlier !== undefined) {
    try {
      const result = await ways.tcp(signal);
      announceFallback({ side: 'client', host, port, error: earlier, remembered: true });
      return result;
    } catch (error) {
      if (signal.aborted) throw error;
      reachedByTcp.delete(key);
    }
  }
  const { result, rdmaFailure } = await race(choice, where, ways, signal);
  if (rdmaFailure === undefined) return result;
  reachedByTcp.set(key, rdmaFailure);
  announceFallback({ side: 'client', host, port, error: rdmaFailure, remembered: false });
  return result;
}
