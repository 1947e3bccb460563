import { NO_BYTES, quote, RdmaError, socketError } from '../../support';
import { decodeRefusal, RefusalCode } from '../protocol';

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
  if (code === RefusalCode.NoRoute) return new RdmaError('ERR_RDMA_NO_ROUTE', message, { reason });
  if (code === RefusalCode.NoRoom) return Object.assign(socketError('ECONNREFUSED', message), { reason });
  if (code === RefusalCode.Busy) return asFinal(Object.assign(socketError('ECONNREFUSED', message), { reason }));
  return asFinal(new RdmaError('ERR_RDMA_REJECTED', message, { reason }));
}

/** Whether the server's program, or its kernel for it, has rejected a request. */
export const isRejection = ({ code, reason }: RdmaError): boolean =>
  code === 'ERR_RDMA_REJECTED' && reason === 'consumer';

export function explainRejection(error: RdmaError): RdmaError {
  const refusal = decodeRefusal(error.privateData ?? NO_BYTES);
  if (refusal !== undefined) return refusalError(refusal);
  const message =
    'The server refused the connection and gave no reason. Check that it listens on this address, and not only on another. Otherwise it is overloaded, closing, or not a server of rdma-verbs/net.';
  return socketError('ECONNREFUSED', message, error);
}
