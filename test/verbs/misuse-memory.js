// A model of all the memory of one misuse sequence. The first half of a region holds bytes that are only ever read.
// The second starts as zeros, and gives each operation a cell of its own, so the order of operations cannot matter.
const assert = require('node:assert/strict');

const NOTHING = Buffer.alloc(0);
const ALIGNMENT = 8;
/** From what proves least to what proves most. */
const OUTCOMES = ['refused', 'unknown', 'done'];

/** Whether each byte is still zero or has come from `bytes`, as after a transfer that stopped anywhere. */
const isPartOf = (actual, bytes) => actual.every((byte, index) => byte === 0 || byte === bytes[index]);

/** An error with no operation was raised before anything was posted. An abort can come on either side of that. */
const outcomeOf = (error) => (error.operation === undefined && error.name !== 'AbortError' ? 'refused' : 'unknown');

class Cell {
  outcome = 'refused';
  /** What it must get; a receive learns that only from the messages that were sent. */
  bytes = undefined;

  constructor(memory, start, length) {
    Object.assign(this, { memory, start, length, end: start + length });
  }

  get actual() {
    return this.memory.buffer.subarray(this.start, this.end);
  }

  /** An operation that is tried twice has the better of its outcomes. */
  note(outcome) {
    if (OUTCOMES.indexOf(outcome) > OUTCOMES.indexOf(this.outcome)) this.outcome = outcome;
  }

  /** For local memory, which the device must leave alone from now on. */
  freeze() {
    this.frozen = Buffer.from(this.actual);
  }

  check(messages) {
    const { actual, outcome, what } = this;
    if (this.frozen) assert.ok(actual.equals(this.frozen), `${what} changed its memory after it had settled`);
    if (outcome === 'refused' || this.forbidden)
      return assert.ok(isPartOf(actual, NOTHING), `${what} was refused, but moved bytes`);
    const candidates = this.bytes ? [this.bytes] : [NOTHING, ...messages];
    if (outcome === 'unknown')
      return assert.ok(
        candidates.some((bytes) => isPartOf(actual, bytes)),
        `${what} moved wrong bytes`,
      );
    const length = this.received ?? this.bytes.length;
    const whole = (bytes) =>
      bytes.length === length && actual.subarray(0, length).equals(bytes) && isPartOf(actual, bytes);
    assert.ok(candidates.some(whole), `${what} succeeded, but its bytes are not there`);
  }
}

class MemoryModel {
  /** It holds the buffers and not the regions, which the sequence may drop. */
  memories = [];
  byRegion = new WeakMap();
  cells = [];
  /** What the sends that were not refused carry. */
  messages = [];
  #random = 1;

  add(region, rights) {
    const { buffer } = region;
    const half = buffer.length / 2;
    // Never zero, so that a byte which has moved always shows.
    for (let at = 0; at < half; at++) buffer[at] = ((this.#random = (this.#random * 48271) % 0x7fff_ffff) % 255) + 1;
    const memory = {
      buffer,
      rights,
      half,
      free: half,
      original: Buffer.from(buffer.subarray(0, half)),
      remote: region.remote(),
    };
    this.memories.push(memory);
    this.byRegion.set(region, memory);
    return region;
  }

  /** Some bytes to read, or nothing if `region` is nonsense. */
  source(region, length, number) {
    const memory = this.byRegion.get(region);
    if (!memory) return undefined;
    const start = number % (memory.half - Math.min(length, memory.half) + 1);
    const bytes = memory.original.subarray(start, start + length);
    return { memory, start, length: bytes.length, end: start + bytes.length, bytes };
  }

  /** A fresh cell, or nothing if `region` is nonsense or used up. */
  cell(region, length, what) {
    const memory = this.byRegion.get(region);
    if (!memory || memory.free + length > memory.buffer.length) return undefined;
    const cell = Object.assign(new Cell(memory, memory.free, length), { what });
    memory.free += Math.ceil(length / ALIGNMENT) * ALIGNMENT;
    this.cells.push(cell);
    return cell;
  }

  /** Compares every byte, and returns how many operations were seen to have moved theirs. */
  check() {
    const messages = this.messages.filter(({ outcome }) => outcome !== 'refused').map(({ bytes }) => bytes);
    for (const cell of this.cells) cell.check(messages);
    for (const cell of this.cells) cell.actual.fill(0);
    for (const { buffer, half, original } of this.memories) {
      assert.ok(buffer.subarray(0, half).equals(original), 'memory that is only ever read has changed');
      assert.ok(buffer.subarray(half).equals(Buffer.alloc(half)), 'bytes have landed where no operation was aimed');
    }
    return this.cells.filter(({ outcome }) => outcome === 'done').length;
  }
}

module.exports = { Cell, MemoryModel, outcomeOf };
