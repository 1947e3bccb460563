// The cards that the stand-in can pose as.
#pragma once

#include <stdint.h>

enum Link { kRoce, kInfiniband, kIwarp };

// What a card can do beyond reliable sends, writes and reads.
enum Ability {
  kUnreliableConnections = 1 << 0,
  kDatagrams = 1 << 1,
  kMulticast = 1 << 2,
  kAtomics = 1 << 3,
  kWindows = 1 << 4,
  kSharedQueues = 1 << 5,
  kSendWithImmediate = 1 << 6,
  kWriteWithImmediate = 1 << 7,
  kDmabuf = 1 << 8,
  kResizing = 1 << 9,
};

// What a driver does differently.
enum Habit {
  // The only address of its interface is 127.0.0.1, so that a test can give node:net the same one.
  kUsesLoopbackAddress = 1 << 0,
};

struct Profile {
  const char* name;
  const char* deviceName;
  enum Link link;
  uint32_t vendorId;
  uint32_t partId;
  uint32_t maxInlineBytes;
  int maxSegments;
  int maxReadSegments;
  unsigned abilities;
  unsigned habits;
};

// The row whose name is the first `length` characters of `name`, or NULL.
__attribute__((visibility("hidden"))) const struct Profile* findProfile(const char* name, unsigned long length);
