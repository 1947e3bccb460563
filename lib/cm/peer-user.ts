import { addon } from '../binding';

/** The effective user ID of the process at the other end of a Unix socket, as the kernel noted it. */
export function userOfPeer(descriptor: number): number {
  return addon().userOfPeer(descriptor);
}
