// What the threads of a process must know of each other to share its locked memory. lib/memory has the rules.
#include <array>
#include <atomic>

#include "support/environment.h"
#include "support/functions.h"
#include "verbs/exports.h"

namespace rdma {
namespace {

// Bytes are counted for each of so many uses: two for the budget, and then those of lib/memory/accounts.ts.
constexpr size_t kUses = 9;

std::array<std::atomic<int64_t>, kUses> claimedBytes{};
std::atomic<int64_t> shortages{0};

// One thread's part of `claimedBytes`, which must not outlast a worker that is terminated.
class Claims {
 public:
  Claims() = default;
  ~Claims() {
    for (size_t use = 0; use < kUses; use++) claimedBytes[use] -= bytes_[use];
  }
  Claims(const Claims&) = delete;
  Claims& operator=(const Claims&) = delete;

  int64_t add(size_t use, int64_t bytes) {
    bytes_[use] += bytes;
    return claimedBytes[use] += bytes;
  }

 private:
  std::array<int64_t, kUses> bytes_{};
};

// Takes a use and a count of bytes.
double addClaimedBytes(Call call) {
  const size_t use = integerOf(call[0]);
  if (use >= kUses) throw SystemError("addClaimedBytes", EINVAL);
  return static_cast<double>(Environment::of(call.Env()).shared<Claims>().add(use, integerOf<int64_t>(call[1])));
}

double addShortages(Call call) { return static_cast<double>(shortages += integerOf<int64_t>(call[0])); }

}  // namespace

void exportBudget(Napi::Object exports) {
  define(exports, "addClaimedBytes", addClaimedBytes);
  define(exports, "addShortages", addShortages);
}

}  // namespace rdma
