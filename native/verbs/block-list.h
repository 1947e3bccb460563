#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace rdma {

// A checked copy of two lists of blocks, in which neighbours have become runs.
class BlockList {
 public:
  static constexpr uint64_t kMaxRunBytes = 1U << 31;

  // By the index of its first block on each side.
  struct Run {
    uint32_t local;
    uint32_t remote;
    uint32_t count;
  };

  // One side's indices, and how many blocks its memory has.
  struct Side {
    const uint32_t* indices;
    uint64_t blocks;
  };

  // Stops at the first index that is out of range.
  BlockList(size_t length, Side local, Side remote, uint32_t blockBytes, uint32_t longestRun);

  // How many of the indices were in range.
  size_t taken() const { return taken_; }
  const Run* runs() const { return runs_.get(); }
  size_t size() const { return size_; }
  uint64_t blockBytes() const { return blockBytes_; }
  // No run reaches past this.
  uint64_t localBytes() const { return localBytes_; }

 private:
  std::unique_ptr<Run[]> runs_;
  size_t size_ = 0;
  size_t taken_ = 0;
  uint64_t blockBytes_;
  uint64_t localBytes_;
};

}  // namespace rdma
