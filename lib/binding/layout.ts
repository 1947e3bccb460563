// What JavaScript and the addon share. `npm run generate` writes native/support/layout.h from this file.

/** Word offsets in the header of a work queue's ring. Descriptors follow it. */
export const enum QueueHeader {
  /** How many descriptors wait for the next post. */
  Staged = 0,
  /** How many requests have left the queue, modulo 2^32. */
  Retired = 1,
  /** A Health. */
  Health = 2,
  /** The status of a failure that waits for the requests before it to be flushed, and otherwise 0. */
  FailedStatus = 3,
  /** That request's operation, and the device's own code for the failure. */
  FailedOperation = 4,
  FailedVendorError = 5,
  Words = 6,
}

/** Other than Good from the moment a queue pair fails until it is reset. */
export const enum Health {
  Good = 0,
  Failed = 1,
  /** Failed because something that its work held was closed. */
  Revoked = 2,
}

/** Word offsets in a descriptor. The queue's largest number of segments follows it. */
export const enum Descriptor {
  /** The operation, its flags and the segment count: see Control. */
  Control = 0,
  Id = 1,
  /** Immediate data, a key to invalidate, a window's access flags or a flush's type. */
  Argument = 2,
  /** For a datagram, the Q_Key. */
  RemoteKey = 3,
  /** Two words. For a datagram, the queue pair number. */
  RemoteAddress = 4,
  /** A double. For a bind, the window's length. */
  RemoteOffset = 6,
  /** Two words each. */
  FirstOperand = 8,
  SecondOperand = 10,
  /** The slot and generation of an address handle or a window. */
  Target = 12,
  Words = 14,
}

export const enum Segment {
  /** The region's slot and generation. */
  Region = 0,
  Length = 1,
  /** A double. */
  Offset = 2,
  Words = 4,
}

/** The operations that have a short path. The header gets these, and the others, from the table of operations. */
export const enum Operation {
  Send = 0,
  Write = 1,
  Read = 2,
  Receive = 9,
}

/** The quirks that the addon acts on. The table of quirks explains them. */
export const enum Quirk {
  MistakesAnOffset = 1,
  NeedsASegment = 2,
  OvertakesReads = 4,
  RefusesUnsignaled = 8,
  ErasesLateReceives = 16,
  KeepsNoOrder = 32,
  RefusesToStop = 64,
  WorksInKernelThreads = 128,
}

/** Where the pages of a new region come from. */
export const enum Backing {
  Pages = 0,
  HugePages = 1,
  File = 2,
  Dmabuf = 3,
}

/** The bits of the control word. The four from FlagShift on have the values of ibv_send_flags. */
export const enum Control {
  OperationMask = 0xff,
  FlagShift = 8,
  Fence = 0x100,
  Signaled = 0x200,
  Solicited = 0x400,
  Inline = 0x800,
  Immediate = 0x1000,
  Invalidate = 0x2000,
  /**
   * The usual request, which both sides have a short path for: a send, write, read or receive of one range of host
   * memory that is not empty, with no argument or target. Its offsets are single words, not doubles.
   */
  Plain = 0x4000,
  /** In a plain request: the remote key and address are given. Otherwise those last given in this post hold. */
  NewRemote = 0x8000,
  SegmentShift = 16,
  /**
   * A write or read of runs of blocks. Its one segment says where block 0 is. The target is the ID of a list that was
   * loaded, the first operand one of its runs, and the argument how many to take from there.
   */
  Blocks = 0x1000000,
}

/** Word offsets in the header of a completion queue's ring. Completions follow it. */
export const enum CompletionHeader {
  Count = 0,
  Limit = 1,
  SpinNanoseconds = 2,
  /** See Wait. */
  WaitFlags = 3,
  Words = 4,
}

export const enum Wait {
  KeepAlive = 1,
  /** Count what is there, but leave it for the next poll. */
  Peek = 2,
  SolicitedOnly = 4,
}

export const enum Completion {
  /** The work queue's slot. */
  Queue = 0,
  Id = 1,
  /** An ibv_wc_status, or a Status. */
  Status = 2,
  /** The operation, with Control.Immediate, Control.Invalidate and Outcome bits. */
  Control = 3,
  ByteLength = 4,
  /** Immediate data, the invalidated key or, after a failure, the vendor's or the system's error number. */
  Argument = 5,
  QueuePairNumber = 6,
  SenderNumber = 7,
  SenderLid = 8,
  SenderServiceLevel = 9,
  /** Ten words. */
  RouteHeader = 10,
  Words = 20,
}

export const enum Outcome {
  RemoteWrite = 0x10000,
  Datagram = 0x20000,
  RouteHeader = 0x40000,
}

/** The statuses of completions that the library makes itself. */
export const enum Status {
  Abandoned = 64,
  Refused = 65,
  RegionGone = 66,
}

/** The one word of a FollowUp. */
export const enum FollowUpState {
  None = 0,
  /** The addon is in a callback, and can run a round after it. */
  Offered = 1,
  Wanted = 2,
}

/** Why the addon calls an object's listener. */
export const enum Notice {
  Closed = 0,
  /** The value is 1 if the queue is at rest already. */
  Wake = 1,
  Failed = 2,
  DeviceEvent = 3,
  ConnectionEvent = 4,
  /** A call on a background thread failed; the value is its error number. */
  CallFailed = 5,
  /** A call on a background thread has returned; the value is its error number, or 0. */
  CallEnded = 6,
}
