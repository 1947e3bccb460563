#include "profiles.h"

#include <string.h>

enum {
  kMellanox = 0x02c9,
  kIntel = 0x8086,
  kAlibaba = 0x1ded,
  kAmazon = 0x1d0f,
  kBroadcom = 0x14e4,
  kChelsio = 0x1425
};

enum {
  kImmediates = kSendWithImmediate | kWriteWithImmediate,
  kUsual = kUnreliableConnections | kDatagrams | kMulticast | kAtomics | kTypeOneWindows | kTypeTwoWindows |
           kSharedQueues | kImmediates | kResizing,
  kMlx5 = kUsual | kDmabuf,
  kIrdmaRoce = kDatagrams | kMulticast | kTypeOneWindows | kImmediates | kResizing,
  kIrdmaIwarp = kTypeOneWindows | kWriteWithImmediate | kResizing,
};

enum {
  kMlx5Roce = kLimitsSendBytes | kHasBothRoceVersions,
  kFirstSegment = kReadsFirstSegment | kPostsFirstSegment,
};

// Limits that only firmware knows are usual ones. The two plain rows are no particular card.
static const struct Profile kProfiles[] = {
    {"roce", "standin", kRoce, 0, 0, 256, 16, 16, kUsual, kUsesLoopbackAddress},
    {"iwarp", "standin", kIwarp, 0, 0, 256, 16, 1, kSharedQueues, kUsesLoopbackAddress | kReadsNeedRemoteWrite},
    {"mlx5-infiniband", "mlx5_", kInfiniband, kMellanox, 4123, 316, 16, 16, kMlx5, kLimitsSendBytes | kPadsGidTable},
    {"mlx5-virtual", "mlx5_", kInfiniband, kMellanox, 4124, 316, 16, 16, kMlx5,
     kLimitsSendBytes | kPadsGidTable | kNeedsRouteHeader},
    {"mlx5-no-ipoib", "mlx5_", kInfiniband, kMellanox, 4123, 316, 16, 16, kMlx5,
     kLimitsSendBytes | kPadsGidTable | kHasNoIpAddress},
    {"mlx5-roce", "mlx5_", kRoce, kMellanox, 4125, 316, 16, 16, kMlx5, kMlx5Roce},
    {"mlx5-no-gids", "mlx5_", kRoce, kMellanox, 4125, 316, 16, 16, kMlx5, kMlx5Roce | kHasNoGids},
    {"mlx5-pod", "mlx5_", kRoce, kMellanox, 4125, 316, 16, 16, kMlx5, kMlx5Roce | kSharesGidTable},
    {"irdma-roce", "irdma", kRoce, kIntel, 0x1592, 101, 13, 13, kIrdmaRoce, kFirstSegment | kCannotBeReused},
    {"irdma-39", "irdma", kRoce, kIntel, 0x1592, 101, 13, 13, kIrdmaRoce,
     kFirstSegment | kCannotBeReused | kInlinesFirstSegment},
    {"irdma-iwarp", "irdma", kIwarp, kIntel, 0x1592, 101, 13, 13, kIrdmaIwarp, kFirstSegment | kReadsNeedRemoteWrite},
    {"irdma-x722", "irdma", kIwarp, kIntel, 0x37d2, 48, 3, 1, kTypeOneWindows, kFirstSegment | kReadsNeedRemoteWrite},
    {"erdma", "erdma_", kIwarp, kAlibaba, 0x107f, 96, 1, 1, kImmediates | kAtomics,
     kReadsFirstSegment | kReadsNeedRemoteWrite},
    {"efa", "efa_", kEfa, kAmazon, 0xefa1, 32, 2, 1, kDatagrams | kSendWithImmediate, 0},
    {"efa-no-events", "efa_", kEfa, kAmazon, 0xefa0, 32, 2, 1, kDatagrams | kSendWithImmediate, kHasNoCompletionEvents},
    {"bnxt_re", "bnxt_re", kRoce, kBroadcom, 0x1750, 96, 6, 6, kDatagrams | kAtomics | kSharedQueues | kImmediates,
     kHasBothRoceVersions | kOnlyAdvertisesWindows | kLeavesErrno},
    {"mana", "mana_", kRoce, 0, 0, UINT32_MAX, 15, 15, kImmediates, kIgnoresInline | kHasNoQuery},
    {"cxgb4", "cxgb4_", kIwarp, kChelsio, 0x6407, 280, 4, 1, kSharedQueues | kWriteWithImmediate,
     kReadsNeedRemoteWrite | kClosesSlowly | kGidNamesNoInterface},
};

const struct Profile* findProfile(const char* name, unsigned long length) {
  for (size_t index = 0; index < sizeof kProfiles / sizeof *kProfiles; index++) {
    const struct Profile* profile = &kProfiles[index];
    if (strlen(profile->name) == length && strncmp(profile->name, name, length) == 0) return profile;
  }
  return NULL;
}
