// Runs in: unit
// Two ends of the credit protocol with no I/O between them, driven by chance: frames are late, and readers stall.
const fc = require('fast-check');
const { FRAME_SLOTS, FrameType, Receiver, Sender } = require('../../dist/transport/protocol');
const { testWithSeeds } = require('../helpers/seeds');

class End {
  /** The frames that are on their way to it, oldest first. */
  incoming = [];
  wantsToWrite = 0;

  constructor(windowBytes) {
    this.receiver = new Receiver(windowBytes);
    this.sender = new Sender(this.receiver, windowBytes);
  }

  meet(peer) {
    this.peer = peer;
    Object.assign(this.sender, { windowBytes: peer.receiver.windowBytes, frameLimit: FRAME_SLOTS });
  }

  get hasEnded() {
    return this.sender.endPosted || this.sender.endings.length > 0;
  }

  write(length) {
    if (!this.hasEnded) this.wantsToWrite += length;
    this.stage();
  }

  stage() {
    for (let length; (length = Math.min(this.wantsToWrite, this.sender.room)) > 0; this.wantsToWrite -= length) {
      this.sender.stage(length);
    }
  }

  note() {
    this.sender.notes.push(FrameType.Widen);
  }

  /** A writer ends only once all its bytes have been taken. */
  end() {
    if (!this.hasEnded && this.wantsToWrite === 0) this.sender.endings.push(FrameType.End);
  }

  read(length) {
    this.receiver.consumed += Math.min(length, this.receiver.available);
  }

  /** Returns how many frames it posted. */
  post() {
    const { sender, peer } = this;
    const before = sender.framesPosted;
    while (sender.framesStaged > 0) peer.incoming.push({ length: sender.takeData(), grant: sender.grant });
    for (let type; (type = sender.takeSignal()) !== undefined;) peer.incoming.push({ type, grant: sender.grant });
    return sender.framesPosted - before;
  }

  /** The receiver and the sender throw if a frame breaks a rule. */
  receive(count) {
    for (const { type, length, grant } of this.incoming.splice(0, count)) {
      this.receiver.acceptFrame();
      if (length !== undefined) this.receiver.acceptBytes(length);
      if (type === FrameType.End) this.receiver.ended = true;
      this.sender.acceptGrant(grant);
    }
  }

  /** The invariants that stand beside the fields. */
  check() {
    const { sender: s, receiver: r } = this;
    const chains = [
      [s.returned, s.posted, s.staged, s.returned + s.windowBytes],
      [s.framesReturned, s.framesPosted, s.framesPosted + s.framesStaged, s.framesReturned + s.frameLimit],
      [r.granted, r.consumed, r.arrived, r.granted + r.windowBytes],
      [0, r.framesOwed + this.incoming.length, FRAME_SLOTS],
    ];
    const broken = chains.find((chain) => chain.some((value, index) => value < chain[index - 1]));
    if (broken) throw new Error(`These are out of order: ${broken}`);
  }
}

function createPair(windows) {
  const ends = windows.map((windowBytes) => new End(windowBytes));
  ends[0].meet(ends[1]);
  ends[1].meet(ends[0]);
  return ends;
}

/** Runs both ends until neither has anything to do. That must come soon, or they would trade credits for ever. */
function settle(ends, { reading }) {
  for (let round = 0; round < 100_000; round++) {
    let frames = 0;
    for (const end of ends) {
      end.receive(Infinity);
      if (reading) end.read(Infinity);
      end.stage();
      frames += end.post();
      end.check();
    }
    if (frames === 0) return;
  }
  throw new Error('It never came to rest.');
}

const size = fc.oneof(fc.integer({ min: 1, max: 20 }), fc.integer({ min: 1, max: 20_000 }));
const step = (weight, name, amount = fc.constant(0)) => ({
  weight,
  arbitrary: fc.tuple(fc.nat(1), fc.constant(name), amount),
});
const scenarios = fc.record({
  windows: fc.array(fc.constantFrom(4096, 5001, 114_688), { minLength: 2, maxLength: 2 }),
  steps: fc.array(
    fc.oneof(
      step(30, 'write', size),
      step(40, 'post'),
      step(15, 'receive', fc.integer({ min: 1, max: 16 })),
      step(10, 'read', size),
      step(2, 'note'),
      step(1, 'end'),
    ),
    { maxLength: 400, size: 'max' },
  ),
});

function play({ windows, steps }) {
  const ends = createPair(windows);
  for (const [side, name, amount] of steps) {
    ends[side][name](amount);
    for (const end of ends) end.check();
  }
  return ends;
}

const check = (seed, property) => fc.assert(fc.property(scenarios, property), { seed, numRuns: 500 });

testWithSeeds('no frame breaks a rule, and readers that go on get every byte and the end', 24, (seed) => {
  check(seed, (scenario) => {
    const ends = play(scenario);
    settle(ends, { reading: true });
    for (const end of ends) end.end();
    settle(ends, { reading: true });
    for (const { wantsToWrite, sender, peer } of ends) {
      expect([wantsToWrite, peer.receiver.consumed, peer.receiver.ended]).toEqual([0, sender.staged, true]);
    }
  });
});

testWithSeeds("the end can follow the staged bytes although the peer's program has stopped", 24, (seed) => {
  check(seed, (scenario) => {
    const [end, stopped] = play(scenario);
    end.wantsToWrite = 0;
    end.end();
    // Frames that the peer has posted still arrive, but it posts no more.
    end.receive(Infinity);
    end.post();
    expect([end.sender.endPosted, end.sender.framesStaged]).toEqual([true, 0]);
    stopped.receive(Infinity);
    expect(stopped.receiver.ended).toBe(true);
  });
});

testWithSeeds('readers that have stalled leave no frames going to and fro', 24, (seed) => {
  check(seed, (scenario) => {
    const ends = play(scenario);
    settle(ends, { reading: false });
    expect(ends.map(({ incoming }) => incoming)).toEqual([[], []]);
  });
});

test('a one-way stream of small frames is granted once for every eight', () => {
  const [writer, reader] = createPair([4096, 4096]);
  const grants = [];
  for (let count = 0; count < 80; count++) {
    writer.write(1);
    writer.post();
    reader.receive(1);
    reader.read(1);
    reader.post();
    grants.push(...writer.incoming.map(({ type }) => type));
    writer.receive(Infinity);
  }
  expect(grants).toEqual(Array(10).fill(FrameType.Credit));
});
