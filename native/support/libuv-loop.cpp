#include <uv.h>

#include "support/event-loop.h"

// So that the addon also loads in a runtime that lacks these, and uses the other loop.
#pragma weak uv_async_init
#pragma weak uv_async_send
#pragma weak uv_close
#pragma weak uv_poll_init
#pragma weak uv_poll_start
#pragma weak uv_poll_stop
#pragma weak uv_ref
#pragma weak uv_unref

namespace rdma {
namespace {

class LibuvPoller final : public Poller {
 public:
  LibuvPoller(uv_loop_t* loop, int descriptor, EventLoop::Callback onReadable) {
    auto state = std::make_unique<State>();
    state->onReadable = std::move(onReadable);
    checkReturned("uv_poll_init", uv_poll_init(loop, &state->poll, descriptor));
    state_ = state.release();
    state_->poll.data = state_;
    uv_unref(handle());
    uv_poll_start(&state_->poll, UV_READABLE,
                  [](uv_poll_t* poll, int, int) { static_cast<State*>(poll->data)->onReadable(); });
  }
  ~LibuvPoller() override {
    uv_close(handle(), [](uv_handle_t* closed) { delete static_cast<State*>(closed->data); });
  }

  void keepAlive(bool alive) override { alive ? uv_ref(handle()) : uv_unref(handle()); }
  void stop() override { uv_poll_stop(&state_->poll); }

 private:
  struct State {
    uv_poll_t poll;
    EventLoop::Callback onReadable;
  };

  uv_handle_t* handle() { return reinterpret_cast<uv_handle_t*>(&state_->poll); }

  State* state_;
};

class LibuvLoop final : public EventLoop {
 public:
  LibuvLoop(Napi::Env env, Owner owner) : owner_(std::move(owner)) {
    uv_loop_t* loop = nullptr;
    NAPI_THROW_IF_FAILED_VOID(env, napi_get_uv_event_loop(env, &loop));
    auto onRing = [](uv_async_t* bell) { static_cast<LibuvLoop*>(bell->data)->owner_.onRing(); };
    if (uv_async_init(loop, &bell_, onRing) != 0) throw Napi::Error::New(env, "uv_async_init failed");
    bell_.data = this;
    uv_unref(reinterpret_cast<uv_handle_t*>(&bell_));
    // Node deletes instance data, which owns this, only after every asynchronous cleanup hook has finished.
    auto onEnd = [](napi_async_cleanup_hook_handle hook, void* self) { static_cast<LibuvLoop*>(self)->end(hook); };
    NAPI_THROW_IF_FAILED_VOID(env, napi_add_async_cleanup_hook(env, onEnd, this, nullptr));
  }

  void ring() override { uv_async_send(&bell_); }
  bool runsReactions() const override { return true; }

 private:
  std::unique_ptr<Poller> createPoller(int descriptor, Callback onReadable) override {
    return std::make_unique<LibuvPoller>(bell_.loop, descriptor, std::move(onReadable));
  }

  void end(napi_async_cleanup_hook_handle hook) {
    owner_.onEnd();
    // The pollers closed above are freed in the same turn of the loop as the bell.
    cleanupHook_ = hook;
    uv_close(reinterpret_cast<uv_handle_t*>(&bell_), [](uv_handle_t* bell) {
      napi_remove_async_cleanup_hook(static_cast<LibuvLoop*>(bell->data)->cleanupHook_);
    });
  }

  Owner owner_;
  uv_async_t bell_{};
  napi_async_cleanup_hook_handle cleanupHook_ = nullptr;
};

}  // namespace

std::shared_ptr<EventLoop> EventLoop::overLibuv(Napi::Env env, Owner owner) {
  return std::make_shared<LibuvLoop>(env, std::move(owner));
}

}  // namespace rdma
