#include "support/resource.h"

#include <algorithm>

namespace rdma {
namespace {

using Share = std::shared_ptr<Resource>;

constexpr napi_type_tag kHandleTag{0x7264'6d61'7665'7262, 0x9c41'5be0'73d8'a16f};

}  // namespace

Resource& Resource::unwrap(const Napi::Value& handle) {
  void* share = nullptr;
  if (!handle.IsObject() || !handle.As<Napi::Object>().CheckTypeTag(&kHandleTag) ||
      napi_unwrap(handle.Env(), handle, &share) != napi_ok) {
    throw SystemError("using a handle", EINVAL);
  }
  return **static_cast<Share*>(share);
}

void Resource::enrol() {
  environment_.resources_.emplace(id_, shared_from_this());
  open_ = true;
  for (Resource* parent : parents_) parent->dependents_.insert(this);
}

Resource& Resource::from(const Napi::Value& handle) {
  Resource& resource = unwrap(handle);
  if (!resource.open_) throw SystemError("using a handle", EBADF);
  return resource;
}

Napi::Object Resource::expose() {
  const Napi::Env env = environment_.env();
  Napi::Object handle = Napi::Object::New(env);
  auto share = std::make_unique<Share>(shared_from_this());
  auto onCollected = [](napi_env, void* data, void*) {
    const std::unique_ptr<Share> collected(static_cast<Share*>(data));
    if ((*collected)->open_) (*collected)->abandon();
  };
  NAPI_THROW_IF_FAILED(env, napi_wrap(env, handle, share.get(), onCollected, nullptr, nullptr), handle);
  static_cast<void>(share.release());
  handle.TypeTag(&kHandleTag);
  return handle;
}

Napi::Function Resource::bindCallback(void* data, napi_callback callback) {
  const Napi::Env env = environment_.env();
  napi_value created = nullptr;
  NAPI_THROW_IF_FAILED(env, napi_create_function(env, nullptr, 0, callback, data, &created), {});
  Napi::Function function(env, created);
  function.AddFinalizer([](Napi::Env, Share* share) { delete share; }, new Share(shared_from_this()));
  return function;
}

void Resource::close(Closed* closed) {
  if (!open_) return;
  const Share self = shared_from_this();
  open_ = false;
  while (!dependents_.empty()) (*dependents_.begin())->close(closed);
  // Leave the parents' lists first, since releasing can close an abandoned parent.
  for (Resource* parent : std::exchange(parents_, {})) parent->dependents_.erase(this);
  release();

  napi_value listener = nullptr;
  if (closed != nullptr && !listener_.IsEmpty()) napi_get_reference_value(environment_.env(), listener_, &listener);
  if (listener != nullptr) closed->emplace_back(environment_.env(), listener);
  listener_.Reset();
  environment_.resources_.erase(id_);
}

void Resource::dependOn(Resource& parent) {
  if (std::find(parents_.begin(), parents_.end(), &parent) != parents_.end()) return;
  parents_.push_back(&parent);
  // A constructor may still throw, so its parents learn of it only when it is enrolled.
  if (open_) parent.dependents_.insert(this);
}

void Resource::forget(Resource& parent) {
  parents_.erase(std::remove(parents_.begin(), parents_.end(), &parent), parents_.end());
  parent.dependents_.erase(this);
}

void Resource::tell(uint32_t notice, int value, const std::function<Napi::Value(Napi::Env)>& detail) {
  if (!open_) return;
  const Share self = shared_from_this();
  const Napi::Env env = environment_.env();
  const Napi::HandleScope scope(env);
  try {
    const Napi::Value extra = detail ? detail(env) : env.Undefined();
    const Napi::Function listener = listener_.Value();
    if (listener.IsEmpty()) return;
    listener.MakeCallback(listener, {Napi::Number::New(env, notice), Napi::Number::New(env, value), extra});
  } catch (const Napi::Error& error) {
    // Does nothing when the cause is a worker being terminated.
    napi_fatal_exception(env, error.Value());
  }
}

namespace {

void listen(Call call) { Resource::from(call[0]).listen(call[1].As<Napi::Function>()); }

void abandon(Call call) {
  Resource& resource = Resource::unwrap(call[0]);
  if (resource.isOpen()) resource.abandon();
}

Napi::Object closeResource(Call call) {
  Resource& resource = Resource::unwrap(call[0]);
  if (resource.isOpen()) resource.checkClosable();
  Resource::Closed closed;
  resource.close(&closed);
  Fields listeners = Fields::array(call.Env());
  for (const Napi::Function& listener : closed) listeners.push(listener);
  return listeners;
}

}  // namespace

void exportResources(Napi::Object exports) {
  define(exports, "listen", listen);
  define(exports, "abandon", abandon);
  define(exports, "close", closeResource);
}

}  // namespace rdma
