#pragma once

#include "verbs/protection-domain.h"

namespace rdma {

// What posted work can name: a region, a window or an address handle. Work holds it until it completes.
class Held : public Resource {
 public:
  void hold() { uses_++; }
  void drop() {
    if (--uses_ == 0 && abandoned_) close();
  }
  // For a queue that lets go because this is closing.
  void dropWhileClosing() { uses_--; }

  void abandon() override;
  void checkClosable() override;

  // A handle that also has the `ticket` for descriptors.
  Napi::Object exposeWithTicket();

 protected:
  Held(ProtectionDomain& domain, Kind kind) : Resource(domain.environment(), kind), domain_(domain) {
    dependOn(domain);
  }

  virtual void destroy() = 0;

  ProtectionDomain& domain_;

 private:
  void release() final;

  uint32_t ticket_ = 0;
  uint32_t uses_ = 0;
  bool abandoned_ = false;
};

}  // namespace rdma
