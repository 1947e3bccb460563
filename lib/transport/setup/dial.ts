// The one way to a link: by either transport, under one deadline, to a server whose workers may come and go.
import { type DestinationOptions, timeoutError } from '../../cm';
import { located, NO_BYTES, type RdmaError, Recent, retrying, socketError, withDeadline } from '../../support';
import { withCmAdvice, withMismatchAdvice } from './advice';
import { hasPlainPort, type Transport } from './choice';
import { MeetingDial } from './dial-meeting';
import { type Dialing, type Established, RdmaDial, Redirect } from './dial-rdma';
import { dialTcp } from './dial-tcp';
import { isFinal } from './refusals';

/** While the workers make up for one that has gone, a client tries again for 1.3 seconds at least. */
const WORKER_RETRIES = 7;
const FIRST_WORKER_PAUSE = 20;
/** Any port may turn out to be shared, and nobody listens in the instant that it passes from one worker to the next. */
const RETRIES_WHEN_UNKNOWN = 2;

const sharedPorts = new Recent<string, true>(60_000, 1024);

const keyOf = ({ host, port }: DestinationOptions): string => `${host} ${port}`;

/** Whether several workers have been seen there lately. */
function isSharedPort(destination: DestinationOptions): boolean {
  return sharedPorts.get(keyOf(destination)) !== undefined;
}

/** For what a layer does with a new link. If that fails because one of a shared port's workers is leaving, it is repeated. */
export function onAnyWorker(
  destinations: DestinationOptions[],
  signal: AbortSignal,
  attempt: () => Promise<void>,
): Promise<void> {
  return retrying(FIRST_WORKER_PAUSE, signal, attempt, (error, failures) => {
    const { code } = error as RdmaError;
    const isLeaving = code === 'ECONNRESET' || (code === 'ECONNREFUSED' && isFinal(error));
    return isLeaving && failures < WORKER_RETRIES && destinations.some(isSharedPort);
  });
}

/** Connects by RDMA or by a meeting, by as many requests as that takes. None of the application's stream leaves before the verdict. */
class RdmaDialer {
  private latest: RdmaDial | MeetingDial | undefined = undefined;

  constructor(private readonly dialing: Dialing) {}

  get wasAccepted(): boolean {
    return this.latest?.wasAccepted === true;
  }

  async run(signal: AbortSignal): Promise<Established> {
    const mayRetry = (error: Error, failures: number): boolean => failures < this.retriesAfter(error as RdmaError);
    try {
      return await retrying(
        FIRST_WORKER_PAUSE,
        signal,
        () => this.followRedirect({ ...this.dialing, signal }),
        mayRetry,
      );
    } catch (error) {
      const { code, message } = error as RdmaError;
      const staysBusy = code === 'EAGAIN' && this.dialing.channelHeader === undefined;
      throw staysBusy ? socketError('ECONNREFUSED', message, error) : error;
    }
  }

  private retriesAfter({ code, reason }: RdmaError): number {
    const { destination, channelHeader, affinity, over } = this.dialing;
    // Whoever asks a meeting for a link has its own way of trying again.
    if (over !== undefined) return 0;
    // A group dials all its channels again.
    if (code === 'EAGAIN') return channelHeader === undefined ? WORKER_RETRIES : 0;
    const gaveNoReason = code === 'ECONNRESET' || (code === 'ECONNREFUSED' && reason === undefined);
    if (!gaveNoReason) return 0;
    if (isSharedPort(destination)) return WORKER_RETRIES;
    return this.wasAccepted || affinity === undefined ? 0 : RETRIES_WHEN_UNKNOWN;
  }

  private async followRedirect(dialing: Dialing): Promise<Established> {
    const { destination } = dialing;
    const answer = await this.request(dialing);
    if (!(answer instanceof Redirect)) return answer;
    const direct = { ...dialing, destination: { ...destination, ...answer }, affinity: undefined };
    const established = (await this.request(direct)) as Established;
    const { localAddress: local, remoteAddress } = established.link;
    return { ...established, ends: { local, remote: { ...remoteAddress, port: Number(destination.port) } } };
  }

  private async request(dialing: Dialing): Promise<Established | Redirect> {
    const meets = dialing.choice?.setup === 'tcp' && dialing.over === undefined;
    const request = meets ? new MeetingDial(dialing) : new RdmaDial(dialing);
    this.latest = request;
    try {
      return await request.run();
    } finally {
      if (request.isShared) sharedPorts.set(keyOf(this.dialing.destination), true);
    }
  }
}

/** Connects, and on RDMA makes the socket protocol's handshake. Plain TCP has none. */
export async function dial(transport: Transport, dialing: Dialing): Promise<Established> {
  const { destination, choice, over } = dialing;
  const { host, gid, port } = destination;
  const address = host ?? gid ?? 'localhost';
  const isPlain = transport === 'tcp' && (choice === undefined || hasPlainPort(choice, Number(port)));
  const dialer = isPlain ? undefined : new RdmaDialer(dialing);
  const lateError = (): Error => {
    const where = { address, port: port === undefined ? undefined : Number(port) };
    if (dialer?.wasAccepted)
      return located(socketError('ETIMEDOUT', 'The server did not finish the handshake in time.'), where);
    if (!isPlain && choice?.setup !== 'tcp') return located(timeoutError(`Connecting to ${address}`), where);
    return located(socketError('ETIMEDOUT', `Connecting to ${address}:${port} timed out.`), where);
  };
  try {
    return await withDeadline(dialing, lateError, async (signal) => {
      if (dialer !== undefined) return dialer.run(signal);
      return { link: await dialTcp({ ...dialing, signal }), peerHandshake: NO_BYTES, channelHeader: NO_BYTES };
    });
  } catch (error) {
    if (dialer === undefined || choice === undefined || over !== undefined || dialing.signal.aborted) throw error;
    const failure = choice.setup === 'cm' ? withCmAdvice(error as RdmaError) : (error as RdmaError);
    throw dialer.wasAccepted ? failure : withMismatchAdvice(failure, choice.setup);
  }
}
