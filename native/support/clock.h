#pragma once

#include <cstdint>
#include <ctime>

namespace rdma {

// On a clock that never goes back.
inline uint64_t nowNanoseconds() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  return static_cast<uint64_t>(time.tv_sec) * 1'000'000'000 + time.tv_nsec;
}

}  // namespace rdma
