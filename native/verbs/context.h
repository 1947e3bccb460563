#pragma once

#include <infiniband/verbs.h>

#include <memory>
#include <set>
#include <string>

#include "support/environment.h"
#include "support/poller.h"
#include "verbs/handle.h"

namespace rdma {

using DeviceList = std::unique_ptr<ibv_device*[], decltype(&ibv_free_device_list)>;

// Ends with a null pointer.
DeviceList listDevices();

// What tells a device from all others, and outlasts a rename. libibverbs keeps the name under which it first saw a
// device, and another device can take that name later, so the verbs node is part of it.
std::string keyOf(ibv_device* device);

// An open device, shared by one thread's handles to it. It reads and acknowledges the asynchronous events.
class Context {
 public:
  static std::shared_ptr<Context> open(Environment& environment, const std::string& key);
  Context(Environment& environment, Handle<ibv_context> verbs);

  const Handle<ibv_context>& verbs() const { return verbs_; }
  // Takes the Quirk bits of the table in lib/verbs/device/quirks.ts, before anything is created on the device.
  void setQuirks(uint32_t quirks);
  bool has(uint32_t quirk) const { return (quirks_ & quirk) != 0; }

  // A number that differs once a port has changed. It counts events that the event loop has not come to yet.
  uint32_t countPortChanges();

  // Waits, for a limited time, until a failed queue pair is done with its shared receive queue.
  void awaitLastReceive(uint64_t queuePair);
  // For a queue pair that is reset or gone.
  void forgetLastReceive(uint64_t queuePair) { doneReceiving_.erase(queuePair); }

  // The ids of the resources that hear of port and device events.
  std::set<uint64_t> devices;

 private:
  bool forwardEvent();

  Environment& environment_;
  Handle<ibv_context> verbs_;
  uint32_t quirks_ = 0;
  uint32_t portChanges_;
  Handle<ibv_cq> spacer_;
  std::unique_ptr<Poller> poller_;
  bool lost_ = false;
  // The device says this of a queue pair only once, perhaps before anyone waits for it.
  std::set<uint64_t> doneReceiving_;
};

}  // namespace rdma
