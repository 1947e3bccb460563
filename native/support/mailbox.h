#pragma once

#include <uv.h>

#include <cstdint>
#include <mutex>
#include <utility>
#include <vector>

namespace rdma {

// Carries notices to the event loop from any thread. It may outlive the loop, and then drops them.
class Mailbox {
 public:
  struct Letter {
    uint64_t resource;
    uint32_t notice;
    int value;
    int detail = 0;
  };

  explicit Mailbox(uv_async_t* bell) : bell_(bell) {}

  void send(const Letter& letter) {
    const std::lock_guard lock(mutex_);
    if (bell_ == nullptr) return;
    letters_.push_back(letter);
    uv_async_send(bell_);
  }

  std::vector<Letter> collect() {
    const std::lock_guard lock(mutex_);
    return std::exchange(letters_, {});
  }

  void shut() {
    const std::lock_guard lock(mutex_);
    bell_ = nullptr;
  }

 private:
  std::mutex mutex_;
  uv_async_t* bell_;
  std::vector<Letter> letters_;
};

}  // namespace rdma
