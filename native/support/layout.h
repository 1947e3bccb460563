// Generated from lib/binding/layout.ts by `npm run generate`.
#pragma once

#include <cstddef>

namespace rdma {

struct QueueHeader {
  static constexpr size_t kStaged = 0;
  static constexpr size_t kRetired = 1;
  static constexpr size_t kHealth = 2;
  static constexpr size_t kFailedStatus = 3;
  static constexpr size_t kFailedOperation = 4;
  static constexpr size_t kFailedVendorError = 5;
  static constexpr size_t kWords = 6;
};

struct Health {
  static constexpr size_t kGood = 0;
  static constexpr size_t kFailed = 1;
  static constexpr size_t kRevoked = 2;
};

struct Descriptor {
  static constexpr size_t kControl = 0;
  static constexpr size_t kId = 1;
  static constexpr size_t kArgument = 2;
  static constexpr size_t kRemoteKey = 3;
  static constexpr size_t kRemoteAddress = 4;
  static constexpr size_t kRemoteOffset = 6;
  static constexpr size_t kFirstOperand = 8;
  static constexpr size_t kSecondOperand = 10;
  static constexpr size_t kTarget = 12;
  static constexpr size_t kWords = 14;
};

struct Segment {
  static constexpr size_t kRegion = 0;
  static constexpr size_t kLength = 1;
  static constexpr size_t kOffset = 2;
  static constexpr size_t kWords = 4;
};

struct Operation {
  static constexpr size_t kSend = 0;
  static constexpr size_t kWrite = 1;
  static constexpr size_t kRead = 2;
  static constexpr size_t kFetchAdd = 3;
  static constexpr size_t kCompareSwap = 4;
  static constexpr size_t kAtomicWrite = 5;
  static constexpr size_t kFlush = 6;
  static constexpr size_t kBind = 7;
  static constexpr size_t kInvalidate = 8;
  static constexpr size_t kReceive = 9;
};

struct Quirk {
  static constexpr size_t kMistakesAnOffset = 1;
  static constexpr size_t kNeedsASegment = 2;
  static constexpr size_t kOvertakesReads = 4;
  static constexpr size_t kRefusesUnsignaled = 8;
  static constexpr size_t kErasesLateReceives = 16;
  static constexpr size_t kKeepsNoOrder = 32;
  static constexpr size_t kRefusesToStop = 64;
  static constexpr size_t kWorksInKernelThreads = 128;
};

struct Backing {
  static constexpr size_t kPages = 0;
  static constexpr size_t kHugePages = 1;
  static constexpr size_t kFile = 2;
  static constexpr size_t kDmabuf = 3;
};

struct Control {
  static constexpr size_t kOperationMask = 0xff;
  static constexpr size_t kFlagShift = 8;
  static constexpr size_t kFence = 0x100;
  static constexpr size_t kSignaled = 0x200;
  static constexpr size_t kSolicited = 0x400;
  static constexpr size_t kInline = 0x800;
  static constexpr size_t kImmediate = 0x1000;
  static constexpr size_t kInvalidate = 0x2000;
  static constexpr size_t kPlain = 0x4000;
  static constexpr size_t kNewRemote = 0x8000;
  static constexpr size_t kSegmentShift = 16;
  static constexpr size_t kBlocks = 0x1000000;
};

struct CompletionHeader {
  static constexpr size_t kCount = 0;
  static constexpr size_t kLimit = 1;
  static constexpr size_t kSpinNanoseconds = 2;
  static constexpr size_t kWaitFlags = 3;
  static constexpr size_t kWords = 4;
};

struct Wait {
  static constexpr size_t kKeepAlive = 1;
  static constexpr size_t kPeek = 2;
  static constexpr size_t kSolicitedOnly = 4;
};

struct Completion {
  static constexpr size_t kQueue = 0;
  static constexpr size_t kId = 1;
  static constexpr size_t kStatus = 2;
  static constexpr size_t kControl = 3;
  static constexpr size_t kByteLength = 4;
  static constexpr size_t kArgument = 5;
  static constexpr size_t kQueuePairNumber = 6;
  static constexpr size_t kSenderNumber = 7;
  static constexpr size_t kSenderLid = 8;
  static constexpr size_t kSenderServiceLevel = 9;
  static constexpr size_t kRouteHeader = 10;
  static constexpr size_t kWords = 20;
};

struct Outcome {
  static constexpr size_t kRemoteWrite = 0x10000;
  static constexpr size_t kDatagram = 0x20000;
  static constexpr size_t kRouteHeader = 0x40000;
};

struct Status {
  static constexpr size_t kAbandoned = 64;
  static constexpr size_t kRefused = 65;
  static constexpr size_t kRegionGone = 66;
};

struct FollowUpState {
  static constexpr size_t kNone = 0;
  static constexpr size_t kOffered = 1;
  static constexpr size_t kWanted = 2;
};

struct Notice {
  static constexpr size_t kClosed = 0;
  static constexpr size_t kWake = 1;
  static constexpr size_t kFailed = 2;
  static constexpr size_t kDeviceEvent = 3;
  static constexpr size_t kConnectionEvent = 4;
  static constexpr size_t kCallFailed = 5;
  static constexpr size_t kCallEnded = 6;
};

}  // namespace rdma
