#pragma once

namespace rdma {

// Watches a descriptor for an event loop. It must be destroyed before the descriptor is closed, and may be destroyed
// from its own callback. It keeps the process alive only when told to.
class Poller {
 public:
  Poller() = default;
  virtual ~Poller() = default;
  Poller(const Poller&) = delete;
  Poller& operator=(const Poller&) = delete;

  virtual void keepAlive(bool alive) = 0;
  // For a descriptor that has failed, and so would stay readable for ever.
  virtual void stop() = 0;
};

}  // namespace rdma
