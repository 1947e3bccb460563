// Steers the stand-in that is preloaded into this process. A queue pair can be given as itself or as its number. Faults
// concern every thread, and stay until they have struck or `restore` is called.
const { errno } = require('node:os').constants;
const { PATHS } = require('../../scripts/bench/build');

const { control } = require(PATHS.standInControl);

const COUNTS = [
  ...['contexts', 'domains', 'completionQueues', 'queuePairs', 'sharedQueues', 'regions', 'windows', 'addressHandles'],
  ...['identifiers', 'requests', 'bytes', 'earlyRequests', 'pinnedBytes'],
];
/** Values of ibv_wc_status. */
const STATUSES = {
  localLengthError: 1,
  localOperationError: 2,
  localProtectionError: 4,
  remoteInvalidRequest: 9,
  remoteAccessError: 10,
  remoteOperationError: 11,
  retryExceeded: 12,
  receiverNotReady: 13,
};
/** Values of ibv_event_type. */
const QUEUE_PAIR_EVENTS = {
  completionQueueError: 0,
  queuePairFatal: 1,
  established: 4,
  pathMigrated: 6,
  pathMigrationError: 7,
  sharedQueueError: 14,
};
const DEVICE_EVENTS = {
  deviceFatal: 8,
  portActive: 9,
  portDown: 10,
  lidChange: 11,
  pkeyChange: 12,
  subnetManagerChange: 13,
  clientReregister: 17,
  gidChange: 18,
};
const MESSAGES = Object.fromEntries(
  ['request', 'reply', 'confirmation', 'refusal', 'disconnect'].map((it) => [it, it]),
);
const POST_RESULTS = { errno: errno.EINVAL, negative: -errno.EINVAL, zero: 0 };

function lookUp(table, name) {
  if (Object.hasOwn(table, name)) return table[name];
  throw new RangeError(`Expected one of ${Object.keys(table).join(', ')}, but received '${name}'.`);
}

const numberOf = (queuePair) => queuePair.number ?? queuePair;
const command = (name, ...values) => control(name, '', ...values);

function commandAbout(queuePair, name, value) {
  const result = command(name, numberOf(queuePair), value);
  if (result < 0) throw new Error(`'${name}' does not fit queue pair ${numberOf(queuePair)}, or that is closed.`);
  return result;
}

const setHeld = (queuePair, held) =>
  void (queuePair === undefined ? command('holdAll', held) : commandAbout(queuePair, 'hold', held));

const standIn = {
  /**
   * How many objects of each kind are open; and so far, how many `requests` were posted, how many of them were
   * `earlyRequests` on a queue pair that was not connected, and how many `bytes` moved. `pinnedBytes` is what a kernel would charge for the open regions.
   */
  counts: () => Object.fromEntries(COUNTS.map((name, index) => [name, command('count', index)])),

  /** How often a function of libibverbs or librdmacm that can be made to fail has been called. */
  calls: (name) => control('calls', name),

  /** The numbers of the open queue pairs, oldest first, for layers that hide theirs. */
  queuePairs() {
    const numbers = [];
    for (let number = 0; (number = command('nextQueuePair', number)) !== 0;) numbers.push(number);
    return numbers;
  },

  /** The number of the queue pair at the other end. */
  peerOf: (queuePair) => commandAbout(queuePair, 'peer'),

  /** The completion vector of the queue that it reports to. */
  vectorOf: (queuePair) => commandAbout(queuePair, 'vector'),

  /** Makes the requests of one queue pair wait, or those of all, later ones too. Others overtake them. */
  hold: (queuePair) => setHeld(queuePair, 1),

  /** Carries out what was held, before it returns. */
  release: (queuePair) => setHeld(queuePair, 0),

  /** Delays each request by a random time in this range of milliseconds. Only each queue pair's own order is kept. */
  delay: (shortest, longest = shortest, seed = 1) => void command('delay', shortest * 1e6, longest * 1e6, seed),

  /**
   * Fails a request, and so its queue pair, once `after` others have been posted. With `overtake` those are never
   * carried out or completed, or with `flush` are flushed.
   */
  failRequest: ({ queuePair = 0, after = 0, status = 'retryExceeded', overtake = false, flush = false } = {}) =>
    void command('failRequest', numberOf(queuePair), after, lookUp(STATUSES, status), Number(overtake), Number(flush)),

  /** Stops the next list that is long enough at `index`. Providers return an `errno`, a `negative` one or `zero`. */
  refusePost: (index, style = 'errno') => void command('refusePost', index, lookUp(POST_RESULTS, style)),

  /**
   * Fails a function such as `ibv_create_qp` or `rdma_accept`. The names `address`, `route` and `membership` fail the
   * event that follows the call instead.
   */
  failCall: (name, code, { after = 0, times = 1 } = {}) =>
    void control('failCall', name, lookUp(errno, code), after, Math.min(times, 2 ** 31)),

  /** Refuses registrations past so many `pinnedBytes`, as a limit on locked memory does. */
  limitPinning: (bytes) => void command('limitPinning', bytes),

  /** Loses a message of rdma_cm, which is not sent again. */
  lose: (message, options) => standIn.failCall(lookUp(MESSAGES, message), 'ETIMEDOUT', options),

  /** Silences a connection both ways, as a dead host does. Requests run out of retries, and no disconnect arrives. */
  cut: (queuePair) => void commandAbout(queuePair, 'cut', 1),

  /** Ends a cut, in time for the requests that have retries left. */
  mend: (queuePair) => void commandAbout(queuePair, 'cut', 0),

  /** Makes a queue pair take a receive from its shared queue, and report it only 50 ms after it has failed. */
  interruptReceive: (queuePair) => void commandAbout(queuePair, 'interruptReceive'),

  /** Raises an event about a queue pair or one of its queues, or without one about the first device. */
  raise: (event, queuePair) =>
    void (queuePair === undefined
      ? command('raiseOnDevice', 0, lookUp(DEVICE_EVENTS, event))
      : commandAbout(queuePair, 'raise', lookUp(QUEUE_PAIR_EVENTS, event))),

  /** Ends holds and delays, and forgets the faults that have not struck. */
  restore: () => void command('restore'),
};

module.exports = { standIn };
