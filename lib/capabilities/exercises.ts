import { randomFillSync } from 'node:crypto';
import { joinMulticast } from '../cm';
import type { RdmaError } from '../support';
import type {
  FeatureName,
  MemoryRegion,
  MemoryWindow,
  ProtectionDomain,
  QueuePair,
  Received,
  RegionOptions,
} from '../verbs';
import { connectLoopback, type Pair } from './loopback';

/** Runs a feature in a domain of its own, and says whether it had its effect. */
type Exercise = (domain: ProtectionDomain, signal: AbortSignal) => Promise<boolean>;

interface Bench {
  initiator: QueuePair;
  target: QueuePair;
  /** Random bytes. */
  source: MemoryRegion;
  /** Zeros, which a peer may reach. */
  sink: MemoryRegion;
  arrived(): boolean;
}

const BYTES = 128;
const IMMEDIATE = 0x1234_5678;
/** Set aside for experiments (RFC 4727), and never routed. */
const GROUP = '224.0.0.254';

function regions(domain: ProtectionDomain, options: RegionOptions = {}): Omit<Bench, 'initiator' | 'target'> {
  const source = domain.allocate(BYTES, { remoteRead: true });
  const sink = domain.allocate(BYTES, { remoteWrite: true, ...options });
  randomFillSync(source.buffer);
  return { source, sink, arrived: () => sink.buffer.equals(source.buffer) };
}

function connected(run: (bench: Bench) => Promise<boolean>, options?: RegionOptions): Exercise {
  return async (domain, signal) => {
    const [initiator, target] = await connectLoopback(domain, {}, signal);
    return run({ initiator, target, ...regions(domain, options) });
  };
}

async function exchange(receiving: Promise<Received>, sending: Promise<void>): Promise<Received> {
  return (await Promise.all([receiving, sending]))[0];
}

/** A write is known to have landed only when a later send has. */
async function landed([initiator, target]: Pair | QueuePair<'uc'>[], sink: MemoryRegion): Promise<void> {
  await exchange(target.receive(sink.slice(0, 0)), initiator.send(sink.slice(0, 0)));
}

const write = async ({ initiator, target, source, sink, arrived }: Bench): Promise<boolean> => {
  await initiator.write(source, sink.remote());
  await landed([initiator, target], sink);
  return arrived();
};

/** Writes through a window. With `revoke`, the same write must then fail. */
function throughWindow(type: 1 | 2, revoke?: (bench: Bench, window: MemoryWindow) => Promise<unknown>): Exercise {
  return connected(
    async (bench) => {
      const { initiator, target, source, sink } = bench;
      const window = target.protectionDomain.createMemoryWindow({ type });
      await target.bind(window, sink, { remoteWrite: true });
      const remote = window.remote();
      await initiator.write(source, remote);
      if (revoke === undefined || !bench.arrived()) return bench.arrived();
      await revoke(bench, window);
      return initiator.write(source, remote).then(
        () => false,
        (error: RdmaError) => error.status === 'remoteAccessError' || Promise.reject(error),
      );
    },
    { remoteWrite: false, windowBinding: true },
  );
}

function onWord(run: (bench: Bench) => Promise<boolean>, expected: bigint): Exercise {
  return connected(
    async (bench) => {
      const word = bench.sink.view(BigUint64Array);
      word[0] = 5n;
      return (await run(bench)) && word[0] === expected;
    },
    { remoteAtomic: true },
  );
}

/** Features that are left out cannot be run without special memory, or cannot be asked for at all. */
export const EXERCISES: Partial<Record<FeatureName, Exercise>> = {
  send: connected(async ({ initiator, target, source, sink, arrived }) => {
    return (await exchange(target.receive(sink), initiator.send(source))).byteLength === BYTES && arrived();
  }),
  write: connected(write),
  read: connected(({ initiator, source, sink, arrived }) => initiator.read(sink, source.remote()).then(arrived)),
  readScatter: connected(({ initiator, source, sink, arrived }) =>
    initiator.read([sink.slice(0, 9), sink.slice(9)], source.remote()).then(arrived),
  ),
  sendWithImmediate: connected(async ({ initiator, target, source, sink, arrived }) => {
    const { immediate } = await exchange(target.receive(sink), initiator.send(source, { immediate: IMMEDIATE }));
    return immediate === IMMEDIATE && arrived();
  }),
  writeWithImmediate: connected(async ({ initiator, target, source, sink, arrived }) => {
    const { immediate } = await exchange(
      target.receive(),
      initiator.write(source, sink.remote(), { immediate: IMMEDIATE }),
    );
    return immediate === IMMEDIATE && arrived();
  }),
  sendWithInvalidate: throughWindow(2, ({ initiator, target, source, sink }, window) =>
    exchange(target.receive(sink), initiator.send(source, { invalidate: window.remote().key })),
  ),
  localInvalidate: throughWindow(2, ({ target }, window) => target.invalidate(window)),
  fetchAdd: onWord(async ({ initiator, sink }) => (await initiator.fetchAdd(sink.remote(), 2n)) === 5n, 7n),
  compareSwap: onWord(async ({ initiator, sink }) => (await initiator.compareSwap(sink.remote(), 5n, 9n)) === 5n, 9n),
  atomicWrite: onWord(({ initiator, sink }) => initiator.atomicWrite(sink.remote(), 11n).then(() => true), 11n),
  flush: connected(
    async ({ initiator, source, sink, arrived }) => {
      await Promise.all([initiator.write(source, sink.remote()), initiator.flush(sink.remote())]);
      return arrived();
    },
    { remoteFlush: true },
  ),
  memoryWindowType1: throughWindow(1),
  memoryWindowType2: throughWindow(2),
  onDemandPaging: connected(write, { onDemandPaging: true }),

  async sharedReceiveQueue(domain, signal) {
    const sharedReceiveQueue = domain.createSharedReceiveQueue({ depth: 4 });
    const [initiator] = await connectLoopback(domain, { sharedReceiveQueue }, signal);
    const { source, sink, arrived } = regions(domain);
    return exchange(sharedReceiveQueue.receive(sink), initiator.send(source)).then(arrived);
  },
  async unreliableConnection(domain) {
    const pair = [domain.createQueuePair({ type: 'uc' }), domain.createQueuePair({ type: 'uc' })];
    pair[0].connect(pair[1].endpoint);
    pair[1].connect(pair[0].endpoint);
    const { source, sink, arrived } = regions(domain);
    await pair[0].write(source, sink.remote());
    return landed(pair, sink).then(arrived);
  },
  async unreliableDatagram(domain) {
    const [sender, receiver] = [domain.createQueuePair({ type: 'ud' }), domain.createQueuePair({ type: 'ud' })];
    const { source, sink, arrived } = regions(domain);
    return exchange(receiver.receive(sink), sender.send(source, { to: receiver.endpoint })).then(arrived);
  },
  async multicast(domain, signal) {
    const queuePair = domain.createQueuePair({ type: 'ud' });
    const { addressHandle } = await joinMulticast({ group: GROUP, queuePair, signal });
    const { source, sink, arrived } = regions(domain);
    await exchange(queuePair.receive(sink), queuePair.send(source, { to: addressHandle }));
    // Another host may be probing the same group, so other bytes prove nothing.
    while (!arrived()) await queuePair.receive(sink);
    return true;
  },
};
