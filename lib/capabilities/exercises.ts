import { joinMulticast } from '../cm';
import type { RdmaError } from '../support';
import type {
  FeatureName,
  MemoryWindow,
  ProtectionDomain,
  QueuePair,
  Received,
  RegionOptions,
  RegionSlice,
  RemoteMemory,
} from '../verbs';
import { connectLoopback } from './loopback';
import { pageBytes, Sample } from './sample';

/** Runs a feature in a domain of its own, and says whether it had its effect. */
type Exercise = (domain: ProtectionDomain, signal: AbortSignal) => Promise<boolean>;

/** One transfer from `from` to `to`. It says whether all but the bytes was right. */
type Move<End = QueuePair> = (from: End, to: End, sample: Sample, last: boolean) => Promise<boolean | void>;

const IMMEDIATE = 0x1234_5678;
const INLINE_BYTES = 40;
/** Set aside for experiments (RFC 4727), and never routed. */
const GROUP = '224.0.0.254';

/** Makes the move in each direction with fresh bytes, and checks all of them. */
async function eachWay<End>([first, second]: End[], sampling: () => Sample, move: Move<End>): Promise<boolean> {
  for (const [from, to] of [
    [first, second],
    [second, first],
  ]) {
    const sample = sampling();
    if ((await move(from, to, sample, from === second)) === false || !sample.arrived()) return false;
    sample.close();
  }
  return true;
}

function connected(move: Move, options?: RegionOptions, length?: number): Exercise {
  return async (domain, signal) =>
    eachWay(await connectLoopback(domain, {}, signal), () => new Sample(domain, options, length), move);
}

function all(...exercises: Exercise[]): Exercise {
  return async (domain, signal) => {
    for (const exercise of exercises) if (!(await exercise(domain, signal))) return false;
    return true;
  };
}

async function exchange(receiving: Promise<Received>, sending: Promise<void>): Promise<Received> {
  return (await Promise.all([receiving, sending]))[0];
}

const inTwo = (part: RegionSlice): RegionSlice[] => [part.slice(0, 9), part.slice(9)];

const send: Move = async (from, to, { source, sink }) =>
  (await exchange(to.receive(sink), from.send(source))).byteLength === source.length;

const sendInTwo: Move = async (from, to, { source, sink }) =>
  (await exchange(to.receive(sink), from.send(inTwo(source)))).byteLength === source.length;

type Writer = QueuePair<'rc' | 'uc'>;

/** A write is known to have landed only when a later send has. */
async function write(from: Writer, to: Writer, { source, sink }: Sample, remote = sink.remote()): Promise<void> {
  await Promise.all([to.receive(source.slice(0, 0)), from.write(source, remote), from.send(source.slice(0, 0))]);
}

const plainWrite: Move<Writer> = (from, to, sample) => write(from, to, sample);

/** iWARP lets only the side that connected speak first, so the reader is `from`. */
const read: Move = (from, _, { source, sink }) => from.read(sink, source.remote());

type Revoke = (from: QueuePair, to: QueuePair, sample: Sample, window: MemoryWindow) => Promise<unknown>;

/** Writes through a window. With `revoke`, the same write must then fail, which ends the connection. */
function throughWindow(type: 1 | 2, revoke?: Revoke): Exercise {
  return connected(
    async (from, to, sample, last) => {
      const window = to.protectionDomain.createMemoryWindow({ type });
      await to.bind(window, sample.sink, { remoteWrite: true });
      const remote = window.remote();
      await write(from, to, sample, remote);
      if (revoke === undefined || !sample.arrived()) return;
      await revoke(from, to, sample, window);
      if (!last) return;
      return from.write(sample.source, remote).then(
        () => false,
        (error: RdmaError) => error.status === 'remoteAccessError' || Promise.reject(error),
      );
    },
    { remoteWrite: false, windowBinding: true },
  );
}

/** Has `change` turn the last word of a page into the sample's. All eight bytes change, and none beside them. */
function onWord(
  change: (from: QueuePair, word: RemoteMemory, old: bigint, wanted: bigint) => Promise<boolean>,
): Exercise {
  return connected(
    (from, _, { source, sink }) => {
      const [start, end] = [pageBytes() - 8, pageBytes()];
      const [wanted] = source.region.view(BigUint64Array, start, end);
      const old = BigInt.asUintN(64, ~wanted);
      source.buffer.copy(sink.buffer);
      sink.region.view(BigUint64Array, start, end)[0] = old;
      return change(from, sink.region.remote(start, end), old, wanted);
    },
    { remoteAtomic: true },
    32,
  );
}

/** A datagram is one packet, so it gets the largest. */
function datagrams(domain: ProtectionDomain): { pair: QueuePair<'ud'>[]; sampling: () => Sample } {
  const pair = [domain.createQueuePair({ type: 'ud' }), domain.createQueuePair({ type: 'ud' })];
  return { pair, sampling: () => new Sample(domain, { remoteWrite: false }, pair[0].endpoint.mtuBytes) };
}

/** Features that are left out cannot be run without special memory, or cannot be asked for at all. */
export const EXERCISES: Partial<Record<FeatureName, Exercise>> = {
  // A small send is copied as it is posted, which is another path through the driver.
  send: all(connected(send), connected(sendInTwo, {}, INLINE_BYTES)),
  write: connected(plainWrite),
  read: connected(read),
  readScatter: connected((from, _, { source, sink }) => from.read(inTwo(sink), source.remote())),
  sendWithImmediate: connected(async (from, to, { source, sink }) => {
    const received = await exchange(to.receive(sink), from.send(source, { immediate: IMMEDIATE }));
    return received.immediate === IMMEDIATE && received.byteLength === source.length;
  }),
  writeWithImmediate: connected(async (from, to, { source, sink }) => {
    const received = await exchange(to.receive(), from.write(source, sink.remote(), { immediate: IMMEDIATE }));
    return received.immediate === IMMEDIATE;
  }),
  sendWithInvalidate: throughWindow(2, (from, to, { source, sink }, window) => {
    sink.buffer.fill(0);
    return exchange(to.receive(sink), from.send(source, { invalidate: window.remote().key }));
  }),
  localInvalidate: throughWindow(2, (_, to, __, window) => to.invalidate(window)),
  fetchAdd: onWord(
    async (from, word, old, wanted) => (await from.fetchAdd(word, BigInt.asUintN(64, wanted - old))) === old,
  ),
  compareSwap: onWord(async (from, word, old, wanted) => (await from.compareSwap(word, old, wanted)) === old),
  atomicWrite: onWord((from, word, _, wanted) => from.atomicWrite(word, wanted).then(() => true)),
  flush: connected(
    async (from, _, { source, sink }) => {
      await Promise.all([from.write(source, sink.remote()), from.flush(sink.remote())]);
    },
    { remoteFlush: true },
  ),
  memoryWindowType1: throughWindow(1),
  memoryWindowType2: throughWindow(2),
  // Each of these reaches the pages by its own path, on both ends.
  onDemandPaging: all(...[plainWrite, read, send].map((move) => connected(move, { onDemandPaging: true }))),

  async sharedReceiveQueue(domain, signal) {
    const sharedReceiveQueue = domain.createSharedReceiveQueue({ depth: 4 });
    const pair = await connectLoopback(domain, { sharedReceiveQueue }, signal, { sharedReceiveQueue });
    return eachWay(
      pair,
      () => new Sample(domain),
      async (from, _, { source, sink }) =>
        (await exchange(sharedReceiveQueue.receive(sink), from.send(source))).byteLength === source.length,
    );
  },
  async unreliableConnection(domain) {
    const pair = [domain.createQueuePair({ type: 'uc' }), domain.createQueuePair({ type: 'uc' })];
    pair[0].connect(pair[1].endpoint);
    pair[1].connect(pair[0].endpoint);
    return eachWay<Writer>(pair, () => new Sample(domain), plainWrite);
  },
  async unreliableDatagram(domain) {
    const { pair, sampling } = datagrams(domain);
    return eachWay(pair, sampling, async (from, to, { source, sink }) => {
      return (await exchange(to.receive(sink), from.send(source, { to: to.endpoint }))).byteLength === source.length;
    });
  },
  async multicast(domain, signal) {
    const queuePair = domain.createQueuePair({ type: 'ud' });
    const { addressHandle } = await joinMulticast({ group: GROUP, queuePair, signal });
    // A group's MTU can be below the port's, but not below this.
    const sample = new Sample(domain, { remoteWrite: false }, 256);
    await exchange(queuePair.receive(sample.sink), queuePair.send(sample.source, { to: addressHandle }));
    // Another host may be probing the same group, so other bytes prove nothing.
    while (!sample.arrived()) await queuePair.receive(sample.sink);
    return true;
  },
};
