#include "mad/exports.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <memory>
#include <mutex>
#include <string>
#include <system_error>

#include "mad/library.h"
#include "mad/subscription.h"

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

int integerOf(const Napi::Value& value) { return value.As<Napi::Number>().Int32Value(); }

Napi::Value describePort(const Napi::CallbackInfo& info) {
  const Napi::Env env = info.Env();
  const std::string device = info[0].As<Napi::String>();
  const Library& umad = library();
  umad_port_t port{};
  {
    // ibsim attaches on a process's first call, and aborts if two workers make it at once.
    static std::mutex mutex;
    const std::lock_guard lock(mutex);
    const int result = umad.getPort(device.empty() ? nullptr : device.c_str(), integerOf(info[1]), &port);
    if (result < 0) throw CallError("umad_get_port", -result);
  }
  const std::unique_ptr<umad_port_t, decltype(umad.releasePort)> release(&port, umad.releasePort);

  const std::array<__be64, 2> gid = {port.gid_prefix, port.port_guid};
  auto pkeys = Napi::Uint16Array::New(env, port.pkeys_size);
  std::copy_n(port.pkeys, port.pkeys_size, pkeys.Data());
  auto description = Napi::Object::New(env);
  description["device"] = std::string(port.ca_name, strnlen(port.ca_name, sizeof port.ca_name));
  description["port"] = port.portnum;
  description["state"] = port.state;
  description["lid"] = port.base_lid;
  description["gid"] = Napi::Buffer<uint8_t>::Copy(env, reinterpret_cast<const uint8_t*>(gid.data()), sizeof gid);
  description["managerLid"] = port.sm_lid;
  description["managerServiceLevel"] = port.sm_sl;
  description["pkeys"] = pkeys;
  return description;
}

Napi::Value openPort(const Napi::CallbackInfo& info) {
  auto subscription = std::make_unique<Subscription>(SharedPort::open(info[0].As<Napi::String>(), integerOf(info[1])),
                                                     info[2].As<Napi::Function>());
  auto handle = Napi::External<Subscription>::New(info.Env(), subscription.get(),
                                                  [](Napi::Env /*env*/, Subscription* owned) { delete owned; });
  static_cast<void>(subscription.release());
  handle.TypeTag(&kSubscriptionTag);  // NOLINT(clang-analyzer-cplusplus.NewDeleteLeaks): the handle owns it
  return handle;
}

Napi::Value send(const Napi::CallbackInfo& info) {
  const auto fields = info[1].As<Napi::Object>();
  const Envelope envelope = {integerOf(fields["managementClass"]),
                             integerOf(fields["classVersion"]),
                             integerOf(fields["lid"]),
                             integerOf(fields["serviceLevel"]),
                             integerOf(fields["pkeyIndex"]),
                             integerOf(fields["lifetimeMilliseconds"])};
  const auto bytes = info[2].As<Napi::Buffer<uint8_t>>();
  if (bytes.Length() != kDatagramBytes) throw Napi::RangeError::New(info.Env(), "Expected a 256-byte datagram");
  Datagram datagram;
  std::copy_n(bytes.Data(), kDatagramBytes, datagram.bytes.begin());
  subscriptionOf(info[0]).send(envelope, datagram);
  return info.Env().Undefined();
}

Napi::Value closePort(const Napi::CallbackInfo& info) {
  subscriptionOf(info[0]).close();
  return info.Env().Undefined();
}

// Counted here because workers share a port, and so must not share an ID.
Napi::Value nextTransactionId(const Napi::CallbackInfo& info) {
  static std::atomic<uint32_t> last{0};
  return Napi::Number::New(info.Env(), ++last);
}

Napi::Error toJavaScript(Napi::Env env, const CallError& failure) {
  auto error = Napi::Error::New(env, failure.syscall);
  error.Set("syscall", failure.syscall);
  error.Set("errno", Napi::Number::New(env, failure.number));
  return error;
}

template <Napi::Value (*Call)(const Napi::CallbackInfo&)>
Napi::Value guarded(const Napi::CallbackInfo& info) {
  try {
    return Call(info);
  } catch (const CallError& failure) {
    throw toJavaScript(info.Env(), failure);
  } catch (const std::system_error& failure) {
    throw toJavaScript(info.Env(), CallError("pthread_create", failure.code().value()));
  }
}

}  // namespace
}  // namespace mad

void exportManagement(Napi::Env env, Napi::Object exports) {
  exports["describeManagementPort"] = Napi::Function::New<mad::guarded<mad::describePort>>(env);
  exports["openManagementPort"] = Napi::Function::New<mad::guarded<mad::openPort>>(env);
  exports["sendManagementDatagram"] = Napi::Function::New<mad::guarded<mad::send>>(env);
  exports["closeManagementPort"] = Napi::Function::New<mad::closePort>(env);
  exports["nextManagementTransactionId"] = Napi::Function::New<mad::nextTransactionId>(env);
}

}  // namespace rdma
