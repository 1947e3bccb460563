#include "mad/subscription.h"

#include <array>
#include <cerrno>
#include <new>
#include <utility>

#include "mad/library.h"

namespace rdma::mad {
namespace {

// Replies beyond this, while JavaScript is busy, are dropped like any lost datagram.
constexpr size_t kMostQueuedReplies = 1024;

// Plain Node-API, because these calls fail while a worker is being terminated and nothing could catch an exception.
void callJavaScript(napi_env env, napi_value callback, void* /*context*/, void* data) {
  const std::unique_ptr<Datagram> datagram(static_cast<Datagram*>(data));
  if (env == nullptr) return;
  std::array<napi_value, 2> values{};
  napi_value receiver = nullptr;
  if (napi_create_buffer_copy(env, datagram->length, datagram->bytes.data(), nullptr, &values[0]) == napi_ok &&
      napi_create_int32(env, datagram->status, &values[1]) == napi_ok &&
      napi_get_undefined(env, &receiver) == napi_ok) {
    napi_call_function(env, receiver, callback, values.size(), values.data(), nullptr);
  }
}

}  // namespace

Subscription::Subscription(std::shared_ptr<SharedPort> port, const Napi::Function& onDatagram)
    : env_(onDatagram.Env()), port_(std::move(port)) {
  const napi_status status =
      napi_create_threadsafe_function(env_, onDatagram, nullptr, Napi::String::New(env_, "RdmaManagementPort"),
                                      kMostQueuedReplies, 1, nullptr, nullptr, nullptr, callJavaScript, &callback_);
  if (status != napi_ok) throw Napi::Error::New(env_);
  napi_unref_threadsafe_function(env_, callback_);
  // Hooks run newest first, so this one runs before Node frees the thread-safe function.
  napi_add_env_cleanup_hook(env_, closeWithEnvironment, this);
  port_->add(this);
}

Subscription::~Subscription() { close(); }

void Subscription::closeWithEnvironment(void* subscription) { static_cast<Subscription*>(subscription)->close(); }

void Subscription::close() {
  if (!port_) return;
  port_->remove(this);
  port_.reset();
  napi_remove_env_cleanup_hook(env_, closeWithEnvironment, this);
  napi_release_threadsafe_function(callback_, napi_tsfn_abort);
}

void Subscription::send(const Envelope& envelope, const Datagram& datagram) {
  if (!port_) throw SystemError("umad_send", EBADF);
  port_->send(envelope, datagram);
}

void Subscription::deliver(const Datagram& datagram) {
  auto* copy = new (std::nothrow) Datagram(datagram);
  if (copy != nullptr && napi_call_threadsafe_function(callback_, copy, napi_tsfn_nonblocking) != napi_ok) delete copy;
}

}  // namespace rdma::mad
