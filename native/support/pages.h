#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>

#include "support/system-error.h"

namespace rdma {

// Whole zeroed pages that share nothing with the heap.
class Pages {
 public:
  explicit Pages(size_t length)
      : length_(length), start_(mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {
    if (start_ == MAP_FAILED) throw SystemError("mmap", errno);
  }
  ~Pages() { munmap(start_, length_); }
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;

  uint8_t* data() const { return static_cast<uint8_t*>(start_); }
  size_t length() const { return length_; }
  // Frees the memory behind them. They stay mapped, and read as zeros.
  void discard() { madvise(start_, length_, MADV_DONTNEED); }

 private:
  size_t length_;
  void* start_;
};

}  // namespace rdma
