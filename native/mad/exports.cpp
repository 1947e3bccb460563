#include "mad/exports.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <memory>
#include <mutex>
#include <string>

#include "mad/library.h"
#include "mad/subscription.h"
#include "support/functions.h"

namespace rdma {
namespace mad {
namespace {

constexpr napi_type_tag kSubscriptionTag = {0x6d1f4c0be27a4953, 0x9c35d8a07f41b6e2};

Subscription& subscriptionOf(const Napi::Value& value) {
  if (!value.IsExternal() || !value.As<Napi::External<Subscription>>().CheckTypeTag(&kSubscriptionTag)) {
    throw Napi::TypeError::New(value.Env(), "Expected a management port");
  }
  return *value.As<Napi::External<Subscription>>().Data();
}

Napi::Object describePort(Call call) {
  const Napi::Env env = call.Env();
  const std::string device = call[0].As<Napi::String>();
  const Library& umad = library();
  umad_port_t port{};
  {
    // ibsim attaches on a process's first call, and aborts if two workers make it at once.
    static std::mutex mutex;
    const std::lock_guard lock(mutex);
    const int result = umad.getPort(device.empty() ? nullptr : device.c_str(), integerOf<int>(call[1]), &port);
    if (result < 0) throw SystemError("umad_get_port", -result);
  }
  const std::unique_ptr<umad_port_t, decltype(umad.releasePort)> release(&port, umad.releasePort);

  const std::array<__be64, 2> gid = {port.gid_prefix, port.port_guid};
  auto pkeys = Napi::Uint16Array::New(env, port.pkeys_size);
  std::copy_n(port.pkeys, port.pkeys_size, pkeys.Data());
  Fields description(env);
  description.set("device", std::string(port.ca_name, strnlen(port.ca_name, sizeof port.ca_name)));
  description.set("port", port.portnum);
  description.set("state", port.state);
  description.set("lid", port.base_lid);
  description.set("gid", copyOf(env, gid.data(), sizeof gid));
  description.set("managerLid", port.sm_lid);
  description.set("managerServiceLevel", port.sm_sl);
  description.set("pkeys", pkeys);
  return description;
}

Napi::Value openPort(Call call) {
  auto subscription = std::make_unique<Subscription>(
      SharedPort::open(call[0].As<Napi::String>(), integerOf<int>(call[1])), call[2].As<Napi::Function>());
  auto handle = Napi::External<Subscription>::New(call.Env(), subscription.get(),
                                                  [](Napi::Env /*env*/, Subscription* owned) { delete owned; });
  static_cast<void>(subscription.release());
  handle.TypeTag(&kSubscriptionTag);  // NOLINT(clang-analyzer-cplusplus.NewDeleteLeaks): the handle owns it
  return handle;
}

void send(Call call) {
  const auto fields = call[1].As<Napi::Object>();
  const Envelope envelope = {integerOf<int>(fields["managementClass"]),
                             integerOf<int>(fields["classVersion"]),
                             integerOf<int>(fields["lid"]),
                             integerOf<int>(fields["serviceLevel"]),
                             integerOf<int>(fields["pkeyIndex"]),
                             integerOf<int>(fields["lifetimeMilliseconds"])};
  const auto bytes = call[2].As<Napi::Buffer<uint8_t>>();
  if (bytes.Length() != kDatagramBytes) throw Napi::RangeError::New(call.Env(), "Expected a 256-byte datagram");
  Datagram datagram;
  std::copy_n(bytes.Data(), kDatagramBytes, datagram.bytes.begin());
  subscriptionOf(call[0]).send(envelope, datagram);
}

void closePort(Call call) { subscriptionOf(call[0]).close(); }

// Counted here because workers share a port, and so must not share an ID.
uint32_t nextTransactionId(Call /*call*/) {
  static std::atomic<uint32_t> last{0};
  return ++last;
}

}  // namespace
}  // namespace mad

void exportManagement(Napi::Object exports) {
  define(exports, "describeManagementPort", mad::describePort);
  define(exports, "openManagementPort", mad::openPort);
  define(exports, "sendManagementDatagram", mad::send);
  define(exports, "closeManagementPort", mad::closePort);
  define(exports, "nextManagementTransactionId", mad::nextTransactionId);
}

}  // namespace rdma
