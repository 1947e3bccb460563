// What clients have learnt about where RDMA is missing, so that `'auto'` need not wait for it each time.
import { type RdmaError, Recent } from '../../support';

/** Failures that say that RDMA is not there. A lack of memory, a reset or a slow answer can pass at any moment. */
const ABSENCE_CODES = [
  ...['ERR_RDMA_NO_LIBRARY', 'ERR_RDMA_NO_DEVICE', 'ERR_RDMA_NO_ROUTE', 'ERR_RDMA_PORT_DOWN'],
  ...['ERR_RDMA_UNSUPPORTED', 'ERR_RDMA_PROTOCOL', 'EACCES'],
];

/** Why RDMA was missing, for the addresses at which TCP then worked. */
export const absences = new Recent<string, Error>(30_000, 1024);

export function showsAbsence(error: Error): boolean {
  const { code, syscall } = error as RdmaError;
  const nobodyListens = code === 'ECONNREFUSED' && syscall === 'rdma_connect';
  return nobodyListens || ABSENCE_CODES.includes(code);
}
