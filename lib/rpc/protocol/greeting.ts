// The exchange of openings on a link.
import { quote, RdmaError } from '../../support';
import { asFinal, handshakeOn, type Link, readExactly, writeAll } from '../../transport';
import { protocolError } from './failures';
import { decodeOpening, Kind, lengthOfOpening, type Opening, PREFIX_BYTES, Refusal } from './opening';

export async function readOpening(link: Link): Promise<Opening> {
  const prefix = await readExactly(link, PREFIX_BYTES);
  return decodeOpening(Buffer.concat([prefix, await readExactly(link, lengthOfOpening(prefix) - PREFIX_BYTES)]));
}

/** The application's own no. Unlike a rejection by rdma_cm, which has the same code, it will not pass. */
export class RefusedError extends RdmaError {}

function refusalError({ subject, body }: Opening): RdmaError {
  const reason = body.toString();
  const message = `The server refused this peer: ${quote(reason)}`;
  if (subject === Refusal.Protocol) return new RdmaError('ERR_RDMA_PROTOCOL', message, { reason });
  if (subject === Refusal.Unavailable) return asFinal(new RdmaError('ECONNREFUSED', message, { reason }));
  return asFinal(new RefusedError('ERR_RDMA_REJECTED', message, { reason }));
}

/** Sends an opening, and gives the server's welcome. Otherwise the link is aborted. */
export function greet(link: Link, opening: Buffer, signal: AbortSignal): Promise<Opening> {
  return handshakeOn(link, signal, async () => {
    await writeAll(link, opening);
    const answer = await readOpening(link);
    if (answer.kind === Kind.Welcome) return answer;
    throw answer.kind === Kind.Refusal ? refusalError(answer) : protocolError('it sent no welcome');
  });
}
