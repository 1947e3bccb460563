#pragma once

#include <napi.h>

#include <utility>

#include "support/layout.h"
#include "support/ring.h"

namespace rdma {

// Runs the scheduler's next round as soon as a callback's ticks and promise reactions are over. That spares each
// wake-up the cost of process.nextTick.
class FollowUp {
 public:
  // Takes a FollowUp of lib/binding/types.ts.
  explicit FollowUp(const Napi::Object& object)
      : state_(object.Get("state"), 1),
        round_(Napi::Persistent(object.Get("round").As<Napi::Function>())),
        finish_(Napi::Persistent(object.Get("finish").As<Napi::Function>())) {}

  // Only for use straight from the event loop.
  template <typename Callback>
  void after(Callback callback) {
    state_[0] = FollowUpState::kOffered;
    callback();
    if (std::exchange(state_[0], FollowUpState::kNone) != FollowUpState::kWanted) return;

    const Napi::Env env = round_.Env();
    const Napi::HandleScope scope(env);
    try {
      const Napi::Function round = round_.Value();
      // A plain call runs no reactions, so a round that leaves some says so.
      if (round.Call(round, {}).As<Napi::Boolean>()) finish_.Value().MakeCallback(round, {});
    } catch (const Napi::Error& error) {
      napi_fatal_exception(env, error.Value());
    }
  }

 private:
  Ring state_;
  Napi::FunctionReference round_;
  Napi::FunctionReference finish_;
};

}  // namespace rdma
