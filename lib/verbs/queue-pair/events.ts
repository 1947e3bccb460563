import { DeviceEvent } from '../device';

/** The events of a queue pair. */
export interface QueuePairEvents {
  /** It has entered the error state, and its pending work has failed or is about to. */
  failure: [error: Error];
  /** A packet has arrived while it was only ready to receive. */
  established: [];
  /** It has finished its requests, after a change to `sendQueueDrained` with `notifyWhenDrained`. */
  sendQueueDrained: [];
  /** It has moved to its alternate path. */
  pathMigrated: [];
  /** It could not move to its alternate path. */
  pathMigrationFailed: [];
  /** It has failed, and will take no more receives from its shared queue. */
  lastReceive: [];
  /** It has been closed. */
  close: [];
}

/** Those that only inform. */
export const PLAIN_EVENTS: Record<number, Exclude<keyof QueuePairEvents, 'failure'> | undefined> = {
  [DeviceEvent.Established]: 'established',
  [DeviceEvent.SendQueueDrained]: 'sendQueueDrained',
  [DeviceEvent.PathMigrated]: 'pathMigrated',
  [DeviceEvent.PathMigrationFailed]: 'pathMigrationFailed',
  [DeviceEvent.LastReceive]: 'lastReceive',
};

/** Those that mean that it has failed, and why. */
export const FATAL_EVENTS: Record<number, string | undefined> = {
  [DeviceEvent.QueuePairFatal]: 'The device stopped it: the peer broke a rule, or the connection was lost.',
  [DeviceEvent.QueuePairRequestError]: 'The peer sent a request that is not valid.',
  [DeviceEvent.QueuePairAccessError]: 'The peer tried to reach memory that it was not granted.',
};
