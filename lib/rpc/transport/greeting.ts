// The exchange of openings on a wire.
import { asRefusal, type PendingHandshake, quote, readExactly, writeAll } from '../../net';
import { onAbort, RdmaError } from '../../support';
import { decodeOpening, Kind, lengthOfOpening, type Opening, PREFIX_BYTES, Refusal, violation } from '../protocol';
import { whenImpatient } from '../waiting';
import type { Reception, Visitor, Wire } from './types';

async function readOpening(wire: Wire): Promise<Opening> {
  const prefix = await readExactly(wire, PREFIX_BYTES);
  return decodeOpening(Buffer.concat([prefix, await readExactly(wire, lengthOfOpening(prefix) - PREFIX_BYTES)]));
}

/** The application's own no. Unlike a rejection by rdma_cm, which has the same code, it will not pass. */
export class RefusedError extends RdmaError {}

function refusalError({ subject, body }: Opening): RdmaError {
  const reason = body.toString();
  const message = `The server refused this peer: ${quote(reason)}`;
  if (subject === Refusal.Protocol) return new RdmaError('ERR_RDMA_PROTOCOL', message, { reason });
  if (subject === Refusal.Unavailable) return asRefusal(new RdmaError('ECONNREFUSED', message, { reason }));
  return asRefusal(new RefusedError('ERR_RDMA_REJECTED', message, { reason }));
}

/** Sends an opening, and gives the server's welcome. Otherwise the wire is closed. */
export async function greet(wire: Wire, opening: Buffer, signal: AbortSignal): Promise<Opening> {
  const stopListening = onAbort(signal, () => wire.abort());
  try {
    signal.throwIfAborted();
    await writeAll(wire, opening);
    const answer = await readOpening(wire);
    if (answer.kind === Kind.Welcome) return answer;
    throw answer.kind === Kind.Refusal ? refusalError(answer) : violation('it sent no welcome');
  } catch (error) {
    wire.abort();
    throw error;
  } finally {
    stopListening();
  }
}

/** Hands a new wire to the server, once its opening has come. */
export async function receiveWire(
  wire: Wire,
  acceptLane: Visitor['acceptLane'],
  reception: Reception,
  handshake: PendingHandshake,
): Promise<void> {
  // A refusal is far shorter than any wire's window, so it is taken at once.
  const refuse = (refusal: Buffer): void => (wire.write(refusal, 0), wire.close());
  const stopListening = onAbort(handshake.signal, () => wire.abort());
  try {
    handshake.signal.throwIfAborted();
    const opening = await readOpening(wire);
    await reception.receive({ opening, deviceName: wire.deviceName, wire, acceptLane, refuse }, handshake);
  } catch (error) {
    refuse(reception.refusalOf(error as Error));
    throw error;
  } finally {
    stopListening();
  }
}

/** Runs the steps of one connection's handshake under the time limit. */
export function inTime(reception: Reception, handshake: PendingHandshake, steps: Promise<void>): Promise<void> {
  const timeout = reception.handshakeTimeout;
  return steps.finally(whenImpatient('The handshake', { timeout }, (error) => handshake.end(error)));
}
