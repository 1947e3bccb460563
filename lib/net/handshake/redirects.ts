// Dials a server whose workers may share its port, and may come and go.
import type { DestinationOptions } from '../../cm';
import { now, type RdmaError, Recent, sleep } from '../../support';
import { socketError } from '../protocol';
import { type Dialing, dialOnce, Redirect } from './dial';
import type { Established } from './exchange';

/** The pauses before trying again, while the workers make up for one that has gone. */
export const RETRY_PAUSES = [10, 50, 250, 1000];
/** Any port may turn out to be shared, and nobody listens in the instant that it passes from one worker to the next. */
const RETRIES_WHEN_UNKNOWN = 2;

const sharedPorts = new Recent<string, true>(60_000, 1024);

const keyOf = ({ host, port }: DestinationOptions): string => `${host} ${port}`;

/** Whether several workers have been seen there lately. */
export function isSharedPort(destination: DestinationOptions): boolean {
  return sharedPorts.get(keyOf(destination)) !== undefined;
}

/** How often a dial that ends so is repeated. None of the application's stream has left before the verdict. */
function retriesAfter({ code, reason }: RdmaError, dialing: Dialing, wasAccepted: boolean): number {
  // A group dials all its channels again.
  if (code === 'EAGAIN') return dialing.channelHeader === undefined ? RETRY_PAUSES.length : 0;
  const gaveNoReason = code === 'ECONNRESET' || (code === 'ECONNREFUSED' && reason === undefined);
  if (!gaveNoReason) return 0;
  if (isSharedPort(dialing.destination)) return RETRY_PAUSES.length;
  return wasAccepted || dialing.affinity === undefined ? 0 : RETRIES_WHEN_UNKNOWN;
}

async function follow(dialing: Dialing, deadline: number, onAccepted: () => void): Promise<Established> {
  const { destination } = dialing;
  const noteSharing = (): void => sharedPorts.set(keyOf(destination), true);
  const answer = await dialOnce(dialing, deadline, (isShared) => {
    onAccepted();
    if (isShared) noteSharing();
  });
  if (!(answer instanceof Redirect)) return answer;
  noteSharing();
  const direct = { ...dialing, destination: { ...destination, ...answer }, affinity: undefined };
  const established = (await dialOnce(direct, deadline, onAccepted)) as Established;
  const { localAddress: local, remoteAddress } = established.link;
  return { ...established, ends: { local, remote: { ...remoteAddress, port: Number(destination.port) } } };
}

export async function dial(dialing: Dialing): Promise<Established> {
  const { settings, signal, channelHeader } = dialing;
  const deadline = now() + settings.handshakeTimeout;
  for (let retries = 0; ; retries++) {
    let wasAccepted = false;
    try {
      return await follow(dialing, deadline, () => (wasAccepted = true));
    } catch (thrown) {
      const error = thrown as RdmaError;
      const hasTime = now() + RETRY_PAUSES[retries] < deadline && !signal.aborted;
      if (hasTime && retries < retriesAfter(error, dialing, wasAccepted)) await sleep(RETRY_PAUSES[retries]);
      else if (error.code !== 'EAGAIN' || channelHeader !== undefined) throw error;
      else throw socketError('ECONNREFUSED', error.message, error);
    }
  }
}
