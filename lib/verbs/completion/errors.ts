import { RdmaError, systemError } from '../../support';
import type { OpenDevice } from '../device';
import { type OperationName, OPERATIONS } from '../requests';
import type { CompletionStatus } from './status';

/** A queue pair, as its completions see it. */
export interface Source {
  /** What users know it as. */
  readonly owner: object;
  readonly device: OpenDevice;
  readonly queueKey: number;
  readonly failure: Error | undefined;
  /** Which way its packets go, for a message. */
  readonly routeSummary: string;
  /** Says so if its source address is no longer where it was. */
  describeChange(): string | undefined;
  /** Keeps the first reason for its failure, and returns it. */
  noteFailure(cause: Error | undefined): Error;
  fail(cause: Error): void;
}

const TOO_SMALL = 'Post receives at least as large as the largest message that the peer sends.';

const rightFor = (operation: OperationName): string => OPERATIONS[operation].right ?? 'remoteWrite';

/** iWARP has no status for a peer's refusal: the connection just ends. */
export function resetAdvice(operation: OperationName, queuePair: Source | undefined): string {
  if (operation === 'receive' || queuePair?.device.transport !== 'iwarp') return '';
  const cause =
    operation === 'send'
      ? 'it has no receive posted, or too small a one'
      : `the key or range is wrong, or the region lacks { ${rightFor(operation)}: true }`;
  return ` An iWARP peer also ends the connection if ${cause}.`;
}

function adviceFor(status: CompletionStatus, operation: OperationName, queuePair: Source | undefined): string {
  const right = rightFor(operation);
  // Drivers disagree on the status for this.
  if (operation === 'receive' && /^(localLength|localOperation|remote)/.test(status)) {
    return `The message was probably larger than the receive buffer. ${TOO_SMALL}`;
  }
  switch (status) {
    case 'localLengthError':
      return 'The message is longer than the port carries. Split it.';
    case 'remoteInvalidRequest':
    case 'remoteOperationError':
      if (operation === 'send') return `The peer's receive buffer is probably too small. ${TOO_SMALL}`;

      return `The peer could not carry it out. Check that its device has the feature, that its queue pair allows ${right}, and that its responderDepth is not below this side's readDepth.`;
    case 'remoteAccessError':
      return `The peer refused the key. Check that its region was created with { ${right}: true }, is still open, covers the range, and is in the protection domain of the peer's queue pair.`;
    case 'retryExceeded':
    case 'responseTimeout':
      return `The peer did not answer${queuePair?.routeSummary ?? ''}. Check that it is running and has connected its side, that both GIDs have the same type and can reach each other, and that every link carries this MTU.`;
    case 'receiverNotReady':
      return 'The peer had no receive posted. Post receives before the other side sends, or raise receiverNotReadyRetryCount (7 waits for ever).';
    case 'localProtectionError':
      if (operation === 'invalidate') return 'The window was closed, or its key had been invalidated already.';
      return 'Memory that it names was closed or detached, or is not registered for this use.';
    case 'windowBindError':
      return 'Check that the region has { windowBinding: true }, and that a type 2 window was invalidated first.';
    case 'flushed':
      return `The queue pair had failed${queuePair?.failure ? `: ${queuePair.failure.message}` : '.'}`;
    default:
      return 'Run `rdma-verbs probe --verify` to see whether the device has this operation.';
  }
}

export function completionError(
  status: CompletionStatus,
  operation: OperationName,
  vendorError: number,
  queuePair: Source | undefined,
): RdmaError {
  const refusal = status === 'refused' ? systemError('Posting it', vendorError) : undefined;
  const change = status === 'flushed' ? undefined : queuePair?.describeChange();
  const advice = [refusal?.message, change ?? adviceFor(status, operation, queuePair)].filter(Boolean).join(' ');
  return new RdmaError('ERR_RDMA_COMPLETION', `The ${operation} failed with ${status}. ${advice}`, {
    status,
    operation,
    queuePair: queuePair?.owner,
    cause: status === 'flushed' ? queuePair?.failure : undefined,
    ...(refusal
      ? { syscall: operation === 'receive' ? 'ibv_post_recv' : 'ibv_post_send', errno: refusal.errno }
      : { vendorError }),
  });
}
