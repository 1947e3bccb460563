#include "profiles.h"

#include <string.h>

enum {
  kImmediates = kSendWithImmediate | kWriteWithImmediate,
  kUsual =
      kUnreliableConnections | kDatagrams | kMulticast | kAtomics | kWindows | kSharedQueues | kImmediates | kResizing,
};

static const struct Profile kProfiles[] = {
    {"roce", "standin", kRoce, 0, 0, 256, 16, 16, kUsual, kUsesLoopbackAddress},
    {"iwarp", "standin", kIwarp, 0, 0, 256, 16, 1, kSharedQueues, kUsesLoopbackAddress},
    {"mlx5-infiniband", "mlx5_", kInfiniband, 0x02c9, 4123, 256, 16, 16, kUsual | kDmabuf, 0},
    {"efa", "efa_", kRoce, 0x1d0f, 0xefa1, 256, 16, 16, kUsual, 0},
};

const struct Profile* findProfile(const char* name, unsigned long length) {
  for (size_t index = 0; index < sizeof kProfiles / sizeof *kProfiles; index++) {
    const struct Profile* profile = &kProfiles[index];
    if (strlen(profile->name) == length && strncmp(profile->name, name, length) == 0) return profile;
  }
  return NULL;
}
