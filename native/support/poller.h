#pragma once

#include <fcntl.h>
#include <uv.h>

#include <functional>
#include <memory>
#include <utility>

#include "support/system-error.h"

namespace rdma {

// Watches a descriptor on the event loop. It must be destroyed before the descriptor is closed, and may be destroyed
// from its own callback. It keeps the process alive only when told to.
class Poller {
 public:
  Poller(uv_loop_t* loop, int descriptor, std::function<void()> onReadable) {
    checkErrno("fcntl", fcntl(descriptor, F_SETFL, fcntl(descriptor, F_GETFL) | O_NONBLOCK));
    auto state = std::make_unique<State>();
    state->onReadable = std::move(onReadable);
    checkReturned("uv_poll_init", uv_poll_init(loop, &state->poll, descriptor));
    state_ = state.release();
    state_->poll.data = state_;
    keepAlive(false);
    uv_poll_start(&state_->poll, UV_READABLE,
                  [](uv_poll_t* poll, int, int) { static_cast<State*>(poll->data)->onReadable(); });
  }
  ~Poller() {
    uv_close(handle(), [](uv_handle_t* closed) { delete static_cast<State*>(closed->data); });
  }
  Poller(const Poller&) = delete;
  Poller& operator=(const Poller&) = delete;

  void keepAlive(bool alive) { alive ? uv_ref(handle()) : uv_unref(handle()); }

  // For a descriptor that has failed, and so would stay readable for ever.
  void stop() { uv_poll_stop(&state_->poll); }

 private:
  struct State {
    uv_poll_t poll;
    std::function<void()> onReadable;
  };

  uv_handle_t* handle() { return reinterpret_cast<uv_handle_t*>(&state_->poll); }

  State* state_;
};

}  // namespace rdma
