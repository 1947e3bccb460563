#pragma once

#include <napi.h>

#include <cstdint>
#include <cstring>

#include "support/system-error.h"

namespace rdma {

// Words shared with JavaScript. The array never leaves the library, so nothing can detach it.
class Ring {
 public:
  Ring(const Napi::Value& array, size_t words) : array_(Napi::Persistent(array.As<Napi::Int32Array>())) {
    Napi::Int32Array view = array_.Value();
    if (view.ByteLength() < words * sizeof(uint32_t)) throw SystemError("sharing a ring", EINVAL);
    words_ = reinterpret_cast<uint32_t*>(view.Data());
  }

  uint32_t* words() const { return words_; }
  uint32_t& operator[](size_t index) const { return words_[index]; }

 private:
  Napi::Reference<Napi::Int32Array> array_;
  uint32_t* words_;
};

inline uint64_t readPair(const uint32_t* words) {
  uint64_t value = 0;
  std::memcpy(&value, words, sizeof value);
  return value;
}

// Reads a double. What is not a safe integer becomes a size that fails every bounds check.
inline uint64_t readSize(const uint32_t* words) {
  constexpr double kTooLarge = 0x1p53;
  double value = 0;
  std::memcpy(&value, words, sizeof value);
  return static_cast<int64_t>(value >= 0 && value < kTooLarge ? value : kTooLarge);
}

}  // namespace rdma
