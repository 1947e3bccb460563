// Adds to an error what `setup` may have to do with it.
import type { RdmaError } from '../../support';
import { listDevices } from '../../verbs';
import type { Choice } from './choice';

function advised<Failure extends Error>(error: Failure, advice: string): Failure {
  if (!error.message.includes(advice)) error.message += `${error.message.endsWith('.') ? '' : '.'} ${advice}`;
  return error;
}

/** For an error that shows that rdma_cm cannot work from where the process stands. It leaves others as they are. */
export function withCmAdvice(error: RdmaError): RdmaError {
  const { code, reason, syscall } = error;
  const lacksAddress = code === 'ERR_RDMA_NO_ROUTE' || code === 'EADDRNOTAVAIL';
  const isBarred = reason === 'noConnectionManager' || (code === 'EACCES' && syscall === 'rdma_create_id');
  // iWARP needs rdma_cm whichever way the sides meet.
  const wouldHelp = (lacksAddress || isBarred) && listDevices().some(({ transport }) => transport === 'infiniband');
  const advice = "With setup: 'tcp' on both sides, sockets and calls need neither rdma_cm nor the card's address.";
  return wouldHelp ? advised(error, advice) : error;
}

/** For a dial that no server has answered, as one with the other setup would not. */
export function withMismatchAdvice(error: RdmaError, setup: Choice['setup']): RdmaError {
  const wasTurnedAway = ['ECONNREFUSED', 'ECONNRESET', 'ETIMEDOUT'].includes(error.code) && error.reason === undefined;
  if (!wasTurnedAway) return error;
  if (setup === 'cm') return advised(error, "If the server has setup: 'tcp', this client needs that too.");
  return advised(error, "This client has setup: 'tcp', so the server needs that too.");
}
