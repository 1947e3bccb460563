#include "verbs/held.h"

#include "verbs/work-queue.h"

namespace rdma {

Napi::Object Held::exposeWithTicket() {
  Napi::Object handle = expose();
  ticket_ = domain_.held.add(this);
  handle["ticket"] = ticket_;
  return handle;
}

void Held::abandon() {
  abandoned_ = true;
  if (uses_ == 0) close();
}

void Held::checkClosable() {
  if (uses_ == 0) return;
  for (const WorkQueue* queue : domain_.queues) {
    if (queue->isShared() && queue->holds(*this)) throw SystemError("ibv_dereg_mr", EBUSY);
  }
}

void Held::release() {
  if (domain_.held.find(ticket_) == this) domain_.held.remove(ticket_);
  for (auto queue = domain_.queues.begin(); uses_ > 0 && queue != domain_.queues.end(); ++queue)
    (*queue)->revoke(*this);
  destroy();
}

}  // namespace rdma
