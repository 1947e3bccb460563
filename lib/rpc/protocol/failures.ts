import { protocolChecks, RdmaError, socketError } from '../../support';

export const { checkRange, protocolError } = protocolChecks('The peer broke the protocol of rdma-verbs/rpc');

export function leaseEndedError(): RdmaError {
  return new RdmaError(
    'ERR_RDMA_LEASE_ENDED',
    'The lease has ended, or was not given by this peer. Ask for a new one.',
  );
}

export function lostError(message: string, cause?: unknown): RdmaError {
  return socketError('ECONNRESET', message, cause);
}
