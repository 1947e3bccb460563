// docs/statistics.md lists the messages. Ask `hasSubscribers` before making one on a busy path.
import { channel, tracingChannel } from 'node:diagnostics_channel';
import { markHandled } from './errors';

export const diagnostics = {
  connect: channel('rdma-verbs:net:connect'),
  close: channel('rdma-verbs:net:close'),
  fallback: channel('rdma-verbs:fallback'),
  peerConnect: channel('rdma-verbs:rpc:connect'),
  peerClose: channel('rdma-verbs:rpc:close'),
  call: channel('rdma-verbs:rpc:call'),
  transfer: channel('rdma-verbs:transfer'),
};

export const tracing = {
  call: tracingChannel('rdma-verbs:rpc:call'),
  handle: tracingChannel('rdma-verbs:rpc:handle'),
  transfer: tracingChannel('rdma-verbs:rpc:transfer'),
};

/** Early releases of Node 20 have no such property on the channel as a whole. */
export function isTraced({ start, end, asyncStart, asyncEnd, error }: typeof tracing.call): boolean {
  return (
    start.hasSubscribers ||
    asyncEnd.hasSubscribers ||
    error.hasSubscribers ||
    end.hasSubscribers ||
    asyncStart.hasSubscribers
  );
}

export type OnOutcome = (error: unknown, result?: unknown) => void;

/** Runs `begin` as the start of a trace, which lasts until it reports the outcome. It must not throw. */
export function trace(channel: typeof tracing.call, context: object, begin: (onOutcome: OnOutcome) => void): void {
  const run = (): Promise<unknown> =>
    new Promise((resolve, reject) => begin((error, result) => (error === undefined ? resolve(result) : reject(error))));
  markHandled(channel.tracePromise(run, context) as unknown as Promise<unknown>);
}
