#pragma once

#include <deque>
#include <functional>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

namespace rdma {

// Runs calls that can block in the kernel for minutes. Threads exist only while there is work, and nobody joins
// them, so a pool must never be destroyed.
class ThreadPool {
 public:
  explicit ThreadPool(size_t limit) : limit_(limit) {}

  // Returns false if no thread could be started; the job then waits for the next one that can.
  bool run(std::function<void()> job) {
    const std::lock_guard lock(mutex_);
    jobs_.push_back(std::move(job));
    if (threads_ == limit_) return true;
    try {
      std::thread([this] { work(); }).detach();
      threads_++;
    } catch (const std::system_error&) {
      return threads_ > 0;
    }
    return true;
  }

 private:
  void work() {
    while (const std::function<void()> job = next()) job();
  }

  std::function<void()> next() {
    const std::lock_guard lock(mutex_);
    if (jobs_.empty()) {
      threads_--;
      return nullptr;
    }
    std::function<void()> job = std::move(jobs_.front());
    jobs_.pop_front();
    return job;
  }

  const size_t limit_;
  std::mutex mutex_;
  std::deque<std::function<void()>> jobs_;
  size_t threads_ = 0;
};

}  // namespace rdma
