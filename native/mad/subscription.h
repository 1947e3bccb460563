#pragma once

#include <napi.h>

#include <memory>

#include "mad/shared-port.h"

namespace rdma::mad {

// One JavaScript thread's use of a shared port. It never keeps the process alive; the requests' timers do.
class Subscription final : public Listener {
 public:
  // `onDatagram` is called with a Buffer and its delivery status.
  Subscription(std::shared_ptr<SharedPort> port, const Napi::Function& onDatagram);
  ~Subscription() override;
  Subscription(const Subscription&) = delete;
  Subscription& operator=(const Subscription&) = delete;

  void send(const Envelope& envelope, const Datagram& datagram);
  void close();
  void deliver(const Datagram& datagram) override;

 private:
  static void closeWithEnvironment(void* subscription);

  napi_env env_;
  std::shared_ptr<SharedPort> port_;
  napi_threadsafe_function callback_ = nullptr;
};

}  // namespace rdma::mad
