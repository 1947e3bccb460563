#pragma once

#include <set>

#include "verbs/protection-domain.h"

namespace rdma {

// What posted work can name: a region, a window or an address handle. Work holds it until it completes.
class Held : public Resource {
 public:
  // Comes before a queue's first `hold` in each post, so that closing this need not search every queue.
  void noteHolder(uint32_t slot) {
    if (slot != holder_) addHolder(slot);
  }
  void hold() { uses_++; }
  void drop() {
    if (--uses_ == 0 && abandoned_) close();
  }
  // Counts the uses by shared receive queues, which cannot be recalled.
  void countShared(int change) { sharedUses_ += change; }

  void abandon() override;
  void checkClosable() override;

  // A handle that also has the `ticket` for descriptors.
  Napi::Object exposeWithTicket();

 protected:
  Held(ProtectionDomain& domain, Kind kind) : Resource(domain.environment(), kind), domain_(domain) {
    dependOn(domain);
  }

  virtual void destroy() = 0;
  bool wasHeld() const { return holder_ != kNobody; }

  ProtectionDomain& domain_;

 private:
  static constexpr uint32_t kNobody = UINT32_MAX;

  void release() final;
  void addHolder(uint32_t slot);

  uint32_t ticket_ = 0;
  uint32_t uses_ = 0;
  int sharedUses_ = 0;
  // The slots of the queues that have held it since it was last unused.
  uint32_t holder_ = kNobody;
  std::set<uint32_t> earlierHolders_;
  bool abandoned_ = false;
};

}  // namespace rdma
