#include "verbs/block-list.h"

#include "verbs/exports.h"
#include "verbs/queue-pair.h"

namespace rdma {

BlockList::BlockList(size_t length, Side local, Side remote, uint32_t blockBytes, uint32_t longestRun)
    : runs_(new Run[length]), blockBytes_(blockBytes), localBytes_(local.blocks * blockBytes) {
  if (blockBytes == 0 || longestRun == 0 || uint64_t{blockBytes} * longestRun > kMaxRunBytes ||
      local.blocks > UINT32_MAX) {
    throw SystemError("sizing blocks", EINVAL);
  }
  Run* end = runs_.get();
  uint64_t nextLocal = UINT64_MAX;
  uint64_t nextRemote = UINT64_MAX;
  size_t position = 0;
  for (; position < length; position++) {
    // Read once, since another thread can change a shared list.
    const uint32_t from = __atomic_load_n(local.indices + position, __ATOMIC_RELAXED);
    const uint32_t to = __atomic_load_n(remote.indices + position, __ATOMIC_RELAXED);
    if (from >= local.blocks || to >= remote.blocks) break;
    if (from == nextLocal && to == nextRemote && end[-1].count < longestRun) {
      end[-1].count++;
    } else {
      *end++ = {from, to, 1};
    }
    nextLocal = uint64_t{from} + 1;
    nextRemote = uint64_t{to} + 1;
  }
  taken_ = position;
  size_ = end - runs_.get();
}

namespace {

// Takes a queue pair, an ID, two Uint32Arrays of one length, how many blocks each side has, their size, and the most
// that may merge. Returns the number of runs, or for an index that is out of range its position, complemented.
int64_t loadBlocks(Call call) {
  const auto [locals, remotes] = std::pair(call[2].As<Napi::Uint32Array>(), call[3].As<Napi::Uint32Array>());
  const size_t length = locals.ElementLength();
  if (locals.TypedArrayType() != napi_uint32_array || remotes.TypedArrayType() != napi_uint32_array ||
      remotes.ElementLength() != length) {
    throw SystemError("reading blocks", EINVAL);
  }
  BlockList list(length, {locals.Data(), integerOf<uint64_t>(call[4])}, {remotes.Data(), integerOf<uint64_t>(call[5])},
                 integerOf(call[6]), integerOf(call[7]));
  if (list.taken() < length) return ~static_cast<int64_t>(list.taken());
  const auto size = static_cast<int64_t>(list.size());
  Resource::from<QueuePair>(call[0]).sends().blockLists.insert_or_assign(integerOf(call[1]), std::move(list));
  return size;
}

void unloadBlocks(Call call) { Resource::from<QueuePair>(call[0]).sends().blockLists.erase(integerOf(call[1])); }

}  // namespace

void exportBlockLists(Napi::Object exports) {
  define(exports, "loadBlocks", loadBlocks);
  define(exports, "unloadBlocks", unloadBlocks);
}

}  // namespace rdma
