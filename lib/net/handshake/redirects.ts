// Dials a server whose workers may share its port.
import { now, type RdmaError, Recent, sleep } from '../../support';
import { type Dialing, dialOnce, Redirect } from './dial';
import type { Established } from './exchange';

/** The pauses before trying again, while the workers make up for one that has gone. */
const PAUSES = [10, 50, 250, 1000];

/** Where a refusal may only mean that the port is passing to another worker. */
const shared = new Recent<string, true>(60_000, 1024);

/** Whether the request reached no server, so that it is safe to repeat. */
function foundNobody({ code, syscall }: RdmaError): boolean {
  return code === 'ECONNREFUSED' && syscall === 'rdma_connect';
}

async function follow(dialing: Dialing, deadline: number, key: string): Promise<Established> {
  const answer = await dialOnce(dialing, deadline);
  if (!(answer instanceof Redirect)) return answer;
  shared.set(key, true);
  const { destination } = dialing;
  const direct = { ...dialing, destination: { ...destination, ...answer }, affinity: undefined };
  const established = (await dialOnce(direct, deadline)) as Established;
  const { localAddress: local, remoteAddress } = established.link;
  return { ...established, ends: { local, remote: { ...remoteAddress, port: Number(destination.port) } } };
}

export async function dial(dialing: Dialing): Promise<Established> {
  const { destination, settings, signal } = dialing;
  const deadline = now() + settings.handshakeTimeout;
  const key = `${destination.host} ${destination.port}`;
  for (let tries = 0; ; tries++) {
    try {
      return await follow(dialing, deadline, key);
    } catch (error) {
      const hasTime = tries < PAUSES.length && now() + PAUSES[tries] < deadline && !signal.aborted;
      if (!hasTime || !foundNobody(error as RdmaError) || shared.get(key) === undefined) throw error;
      await sleep(PAUSES[tries]);
    }
  }
}
