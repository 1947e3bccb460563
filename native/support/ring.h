#pragma once

#include <napi.h>

#include <cstdint>
#include <cstring>

#include "support/system-error.h"

namespace rdma {

// Words shared with JavaScript, which may write anything into them. Their buffer is a SharedArrayBuffer, since that can
// be neither detached nor shrunk.
class Ring {
 public:
  Ring(const Napi::Value& array, size_t words) {
    napi_typedarray_type type = napi_uint8_array;
    size_t length = 0;
    void* start = nullptr;
    napi_value buffer = nullptr;
    if (napi_get_typedarray_info(array.Env(), array, &type, &length, &start, &buffer, nullptr) != napi_ok ||
        type != napi_int32_array || length < words || Napi::Value(array.Env(), buffer).IsArrayBuffer()) {
      throw SystemError("sharing a ring", EINVAL);
    }
    array_ = Napi::Persistent(array.As<Napi::Object>());
    words_ = static_cast<uint32_t*>(start);
  }

  uint32_t* words() const { return words_; }
  uint32_t& operator[](size_t index) const { return words_[index]; }

 private:
  Napi::ObjectReference array_;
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
