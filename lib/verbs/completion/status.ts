import { Status } from '../../binding';

/** How a request ended. `refused` means that the driver would not queue it. */
export type CompletionStatus =
  | 'success'
  | 'localLengthError'
  | 'localOperationError'
  | 'localProtectionError'
  | 'flushed'
  | 'windowBindError'
  | 'badResponse'
  | 'localAccessError'
  | 'remoteInvalidRequest'
  | 'remoteAccessError'
  | 'remoteOperationError'
  | 'retryExceeded'
  | 'receiverNotReady'
  | 'remoteAborted'
  | 'fatalError'
  | 'responseTimeout'
  | 'generalError'
  | 'refused';

/** By ibv_wc_status. The codes left out belong to transports that this library does not offer. */
const STATUSES: Record<number, CompletionStatus> = {
  0: 'success',
  1: 'localLengthError',
  2: 'localOperationError',
  4: 'localProtectionError',
  5: 'flushed',
  6: 'windowBindError',
  7: 'badResponse',
  8: 'localAccessError',
  9: 'remoteInvalidRequest',
  10: 'remoteAccessError',
  11: 'remoteOperationError',
  12: 'retryExceeded',
  13: 'receiverNotReady',
  16: 'remoteAborted',
  19: 'fatalError',
  20: 'responseTimeout',
  [Status.Abandoned]: 'flushed',
  [Status.Refused]: 'refused',
  [Status.RegionGone]: 'localProtectionError',
};

export function statusOf(code: number): CompletionStatus {
  return STATUSES[code] ?? 'generalError';
}
