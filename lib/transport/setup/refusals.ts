import { quote, RdmaError, socketError } from '../../support';
import { RefusalCode } from '../protocol';

/** Why a server turns a client away. */
export interface Refusal {
  code: number;
  reason: string;
}

const finalRefusals = new WeakSet<object>();

/** Notes that the server's application has said no, by its handshake or its limits. No other way is then tried. */
export function asFinal(error: RdmaError): RdmaError {
  finalRefusals.add(error);
  return error;
}

export function isFinal(error: unknown): boolean {
  return finalRefusals.has(error as object);
}

/** What a refusal means to its client. */
export function refusalError({ code, reason }: Refusal): RdmaError {
  const message = `The server refused the connection: ${quote(reason)}`;
  if (code === RefusalCode.Retry) return new RdmaError('EAGAIN', message, { reason });
  if (code === RefusalCode.Protocol || code === RefusalCode.Version) {
    return new RdmaError('ERR_RDMA_PROTOCOL', message, { reason });
  }
  if (code === RefusalCode.NoRoom) return Object.assign(socketError('ECONNREFUSED', message), { reason });
  if (code === RefusalCode.Busy) return asFinal(Object.assign(socketError('ECONNREFUSED', message), { reason }));
  return asFinal(new RdmaError('ERR_RDMA_REJECTED', message, { reason }));
}
