// The numbers of docs/rpc-protocol.md. They are enums so that the compiler puts them in place.
/* eslint-disable @typescript-eslint/no-duplicate-enum-values -- sizes and limits may well be equal */
import { wordAt } from '../../support';
import { RemoteMemory } from '../../verbs';
import { checkRange, protocolError } from './failures';

export const enum Frame {
  Call = 1,
  Result,
  MoreToCallee,
  Cancel,
  Ack,
  Sync,
  Synced,
  Lease,
  Key,
  Revoke,
  Drained,
  LaneReady,
  CloseLane,
  Close,
  MoreToCaller,
  Item,
  Input,
  InputEnd,
  CallCredit,
  ItemCredit,
  InputCredit,
  Draining,
  Idle,
  Room,
  Placed,
  Release,
  Meeting,
  OpenLane,
  LaneBytes,
  Moved,
  FirstIgnorable = 128,
}

export const enum CallFlag {
  WantsStream = 1,
  HasInput = 2,
  HasTimeout = 4,
}

export const enum ResultFlag {
  Failure = 1,
}

export const enum CancelReason {
  Cancelled,
  TimedOut,
}

export const enum Size {
  FrameHeader = 8,
  /** A message's length, and that of its structure. */
  MessageHeader = 8,
  /** The flags, the depth, the lengths of the name and the metadata, and the timeout. */
  CallHeader = 9,
  /** What each frame of a message costs in credit, beside its body. */
  FrameCost = 64,
  Number = 8,
  RemoteMemory = 20,
}

export const enum Limit {
  FrameBody = 32_768,
  /** A longer message goes in pieces of this size. */
  Piece = 16_384,
  /** The credit of a stream, of an input, and of the calls at one depth. */
  Window = 262_144,
  /** A message with more bytes of attachments is large: those wait for the receiver, and go by lanes. */
  LinkAttachments = 131_072,
  /** An attachment of this size repays a registration, and so is received where it will stay. */
  DirectBytes = 4 << 20,
  MetadataBytes = 8192,
  /** How deeply calls may nest. */
  Depth = 16,
  /** How many slots each depth above 0 has to itself. */
  ReservedSlots = 4,
  NameBytes = 255,
  Calls = 1 << 20,
  LeastMessageBytes = 1024,
  MessageBytes = 1 << 30,
  /** A value's levels of nesting, its items in all, and those of them that are objects. */
  ValueDepth = 256,
  ValueItems = 1 << 24,
  ValueObjects = 1 << 21,
  /** An Error takes a hundred times as long to make as another object. */
  ValueErrors = 1 << 16,
  Leases = 65_536,
  /** A side may have so many more for the large messages that it receives. */
  OwnLeases = 16,
  Rails = 8,
  /** In each direction. */
  Lanes = 8,
  /** Twice as many as are in use, since a new one can come before its old one has gone. */
  LanesOfRail = 32,
  Domains = 16,
}

export function encodeNumbers(...numbers: number[]): Buffer {
  const bytes = Buffer.allocUnsafe(numbers.length * Size.Number);
  numbers.forEach((number, index) => bytes.writeBigUInt64BE(BigInt(number), index * Size.Number));
  return bytes;
}

/** Reads the fields of a body in turn. */
export class Fields {
  private at = 0;

  constructor(private readonly body: Buffer) {}

  get remaining(): number {
    return this.body.length - this.at;
  }

  word(): number {
    return wordAt(this.body, this.skip(4));
  }

  number(): number {
    return checkRange('number', this.word(), 0, 2 ** 21 - 1) * 2 ** 32 + this.word();
  }

  bytes(length: number): Buffer {
    return this.body.subarray(this.skip(length), this.at);
  }

  remoteMemory(): RemoteMemory {
    const bytes = this.bytes(Size.RemoteMemory);
    try {
      return RemoteMemory.fromBytes(bytes);
    } catch {
      throw protocolError('it named memory beyond the address space');
    }
  }

  private skip(length: number): number {
    if (length > this.remaining) throw protocolError('it sent a frame that is too short');
    this.at += length;
    return this.at - length;
  }
}
