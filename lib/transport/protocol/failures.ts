import { protocolChecks, type RdmaError, socketError } from '../../support';

export const { checkRange, protocolError } = protocolChecks('The peer broke the socket protocol');

/** Says what a failed operation or connection means for the socket. `advice` is for a loss with no known cause. */
export function linkError(error: Error | undefined, advice = ''): RdmaError {
  const { code, status, operation, cause } = (error ?? {}) as Partial<RdmaError>;
  if (status === 'flushed' && cause !== undefined) return linkError(cause as Error, advice);
  if (status === 'retryExceeded') return socketError('ETIMEDOUT', `The peer has stopped answering.${advice}`, error);
  // rxe reports a message that overflows its receive as an operation error.
  const overflow = status === 'localLengthError' || (status === 'localOperationError' && operation === 'receive');
  if (overflow) return protocolError('it sent a frame that is too long', error);
  if (status === 'remoteAccessError') return protocolError('its window cannot be reached', error);
  if (status === 'receiverNotReady') return protocolError('it gave credit that it did not have', error);
  if (error !== undefined && code !== 'ECONNRESET' && status !== 'flushed') return error as RdmaError;
  return socketError('ECONNRESET', `The connection was reset by the peer.${advice}`, error);
}
