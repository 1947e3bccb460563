import { type RdmaError, socketError } from '../support';
import { protocolError } from './protocol';

/** The server cannot write its reason, since it has not heard of the client's buffer yet. */
export function refusalError(cause?: unknown): RdmaError {
  const advice = 'Valkey does that in protected mode, and when it has maxclients clients.';
  return socketError('ECONNRESET', `The server disconnected before it announced its buffer. ${advice}`, cause);
}

/** A cluster tells its clients the nodes' TCP ports, and they dial those. */
export function withPortAdvice(refusal: Error): Error {
  refusal.message += ` The port must be Valkey's rdma-port. With Valkey Cluster, each node's rdma-port must equal its port, or be mapped to it by the client's natMap.`;
  return refusal;
}

export function silenceError(): RdmaError {
  const advice = "Check that the port is Valkey's rdma-port, and that the server is not busy.";
  return socketError('ETIMEDOUT', `The server did not connect and announce its buffer in time. ${advice}`);
}

export function unsentError(): RdmaError {
  return socketError('EPIPE', 'The connection was closed before all that was written could be sent.');
}

/** Says what the failure of a connection means for its stream. */
export function explain(error: Error, mtuAdvice: string): Error {
  const { status, operation } = error as RdmaError;
  if (status === 'retryExceeded') return socketError('ETIMEDOUT', `The server does not answer.${mtuAdvice}`, error);
  if (status === 'remoteAccessError') return protocolError('the buffer that it announced cannot be written', error);
  if (status === 'receiverNotReady') return protocolError('it has run out of receives', error);
  // A message that overflows its receive is a length error on cards, and an operation error on rxe.
  if (operation === 'receive' && (status === 'localLengthError' || status === 'localOperationError')) {
    return protocolError('it sent a message that is too long', error);
  }
  return error;
}
