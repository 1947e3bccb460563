#pragma once

#include <rdma/rdma_cma.h>

#include <memory>
#include <unordered_map>

#include "support/environment.h"
#include "support/poller.h"
#include "verbs/handle.h"

namespace rdma {

class Identifier;

// A thread's one rdma_cm channel. Each event is copied and acknowledged before JavaScript hears of it.
class EventChannel {
 public:
  static EventChannel& of(Environment& environment);

  const Handle<rdma_event_channel>& verbs() const { return channel_; }
  // Counts the identifiers that keep the process alive.
  void countKeptAlive(int change) { poller_->keepAlive((keptAlive_ += change) > 0); }

  std::unordered_map<rdma_cm_id*, Identifier*> identifiers;

 private:
  bool readEvent();

  Handle<rdma_event_channel> channel_;
  std::unique_ptr<Poller> poller_;
  int keptAlive_ = 0;
};

}  // namespace rdma
