import { RdmaError as Implementation, type RdmaErrorCode } from '../../support';
import type { CompletionStatus } from '../completion';
import type { OperationName } from '../requests';
import type { AnyQueuePair } from './queue-pair';

// Every layer throws the class, so it lives in support/. Its public type names a queue pair, so that is declared here.

/** Every failure other than a wrong argument. Branch on `code`; the message says what to do next. */
export declare class RdmaError extends Error {
  /** What went wrong. Stable between releases. */
  readonly code: RdmaErrorCode;
  /** The rdma-core call that failed, where there is one. */
  readonly syscall?: string;
  /** That call's error number, negative as in Node's own errors. */
  readonly errno?: number;
  /** With `ERR_RDMA_UNSUPPORTED`: what is missing. */
  readonly feature?: string;
  /** With `ERR_RDMA_COMPLETION`: how the operation ended. */
  readonly status?: CompletionStatus;
  /** With `ERR_RDMA_COMPLETION`: the device's own code for it. */
  readonly vendorError?: number;
  /** The operation that failed. */
  readonly operation?: OperationName;
  /** The queue pair it was on. */
  readonly queuePair?: AnyQueuePair;
  /** The limit that was exceeded. */
  readonly limit?: number;
  /** With `ERR_RDMA_REJECTED`: the reason by name. */
  readonly reason?: string;
  /** With `ERR_RDMA_REJECTED`: what the peer sent with its refusal. */
  readonly privateData?: Buffer;
  /** From connecting or listening: the address. */
  readonly address?: string;
  /** From connecting or listening: the port. */
  readonly port?: number;
  /** With `ERR_RDMA_REMOTE`: the `code` of the error that the handler threw. */
  readonly remoteCode?: string | number;
  /** With `ERR_RDMA_REMOTE`: the `details` of that error. */
  readonly details?: unknown;
  /** From a call: true if it certainly did not run, so that it is safe to make it again. */
  readonly notRun?: boolean;
  /** Whether the transport filled `privateData` up with zeros. */
  readonly privateDataPadded?: boolean;

  /** `details` become its properties. */
  constructor(code: RdmaErrorCode, message: string, details?: { cause?: unknown; [name: string]: unknown });
}

exports.RdmaError = Implementation;
