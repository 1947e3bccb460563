// The application's part in a handshake.
import { text } from '../../support';
import { type Applicant, type Handshake, handshakeFrom } from '../handshake';
import type { ServerOptions } from './server-options';

export type Gate = Exclude<ServerOptions['handshake'], Handshake | undefined>;

export function gateFrom(handshake: ServerOptions['handshake']): Gate {
  if (typeof handshake === 'function') return handshake;
  const reply = handshakeFrom(handshake);
  return () => reply;
}

/** The application's reply, or as a string its reason to refuse. */
export async function ask(
  gate: Gate,
  { link, peerHandshake }: Applicant,
  groupId: string | undefined,
): Promise<Buffer | string> {
  const { address: remoteAddress, port: remotePort } = link.remoteAddress;
  let refusal: string | undefined;
  const refuse = (reason: string): void => void (refusal ??= text('reason', reason));
  const reply = await Promise.race([gate({ peerHandshake, remoteAddress, remotePort, groupId, refuse }), link.down]);
  if (link.failure !== undefined) throw link.failure;
  return refusal ?? handshakeFrom(reply ?? undefined);
}

/** If the step fails, the client is refused without the details, which are for the server's own log. */
export async function refusingFailure<Result>(
  applicant: Applicant,
  code: number,
  step: () => Result,
): Promise<Awaited<Result>> {
  try {
    return await step();
  } catch (error) {
    await applicant.refuse(code, 'The server could not process the handshake.');
    throw error;
  }
}
