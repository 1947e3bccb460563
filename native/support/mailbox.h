#pragma once

#include <cstdint>
#include <mutex>
#include <utility>
#include <vector>

#include "support/event-loop.h"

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

  explicit Mailbox(EventLoop& loop) : loop_(&loop) {}

  void send(const Letter& letter) {
    const std::lock_guard lock(mutex_);
    if (loop_ == nullptr) return;
    letters_.push_back(letter);
    loop_->ring();
  }

  std::vector<Letter> collect() {
    const std::lock_guard lock(mutex_);
    return std::exchange(letters_, {});
  }

  void shut() {
    const std::lock_guard lock(mutex_);
    loop_ = nullptr;
  }

 private:
  std::mutex mutex_;
  EventLoop* loop_;
  std::vector<Letter> letters_;
};

}  // namespace rdma
