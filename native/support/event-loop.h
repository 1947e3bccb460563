#pragma once

#include <fcntl.h>
#include <napi.h>

#include <functional>
#include <memory>
#include <utility>

#include "support/poller.h"
#include "support/system-error.h"

namespace rdma {

// What the addon needs of a JavaScript thread's event loop.
class EventLoop {
 public:
  using Callback = std::function<void()>;

  struct Owner {
    // Called on the loop some time after ring().
    Callback onRing;
    // Called when the thread ends. It must destroy every poller, and see to it that nobody rings again.
    Callback onEnd;
  };

  // For Node: libuv watches the descriptors itself.
  static std::shared_ptr<EventLoop> overLibuv(Napi::Env env, Owner owner);
  // For any runtime: a thread watches them, which costs each wake-up a further switch of threads.
  static std::shared_ptr<EventLoop> overNodeApi(Napi::Env env, Owner owner);

  EventLoop() = default;
  virtual ~EventLoop() = default;
  EventLoop(const EventLoop&) = delete;
  EventLoop& operator=(const EventLoop&) = delete;

  // Makes the descriptor non-blocking, and calls back for as long as it is readable.
  std::unique_ptr<Poller> watch(int descriptor, Callback onReadable) {
    checkErrno("fcntl", fcntl(descriptor, F_SETFL, fcntl(descriptor, F_GETFL) | O_NONBLOCK));
    return createPoller(descriptor, std::move(onReadable));
  }

  // From any thread. It does not keep the process alive.
  virtual void ring() = 0;
  // Whether JavaScript that a callback calls has had its ticks and promise reactions by the time that it returns.
  virtual bool runsReactions() const = 0;

 private:
  virtual std::unique_ptr<Poller> createPoller(int descriptor, Callback onReadable) = 0;
};

}  // namespace rdma
