#include "verbs/held.h"

#include "verbs/work-queue.h"

namespace rdma {

Napi::Object Held::exposeWithTicket() {
  Fields handle(expose());
  ticket_ = domain_.held.add(this);
  handle.set("ticket", ticket_);
  return handle;
}

void Held::abandon() {
  abandoned_ = true;
  if (uses_ == 0) close();
}

void Held::checkClosable() {
  if (sharedUses_ > 0) throw SystemError("ibv_dereg_mr", EBUSY);
}

void Held::addHolder(uint32_t slot) {
  if (uses_ > 0) {
    earlierHolders_.insert(holder_);
  } else if (!earlierHolders_.empty()) {
    earlierHolders_.clear();
  }
  holder_ = slot;
}

void Held::release() {
  if (domain_.held.find(ticket_) == this) domain_.held.remove(ticket_);
  if (uses_ > 0) {
    const auto& queues = environment().shared<WorkQueue::Table>();
    earlierHolders_.insert(holder_);
    for (const uint32_t slot : earlierHolders_) {
      if (WorkQueue* queue = queues.inSlot(slot); queue != nullptr && uses_ > 0) queue->revoke(*this);
    }
  }
  earlierHolders_.clear();
  destroy();
}

}  // namespace rdma
