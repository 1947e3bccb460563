#pragma once

#include <napi.h>

#include <functional>
#include <memory>
#include <set>
#include <utility>
#include <vector>

#include "support/environment.h"
#include "support/functions.h"
#include "support/layout.h"

namespace rdma {

// A parent closes its dependents in this order, which is the one verbs needs.
enum class Kind : uint8_t {
  kWindow,
  kIdentifier,
  kQueuePair,
  kSharedReceiveQueue,
  kAddressHandle,
  kRouteTrial,
  kRegion,
  kCompletionQueue,
  kProtectionDomain,
  kDevice,
};

// Something that JavaScript holds a handle to. While it is open, so is everything it depends on, which makes plain
// references to parents safe. Once closed it is an empty shell that touches neither its parents nor its environment.
class Resource : public std::enable_shared_from_this<Resource> {
 public:
  using Closed = std::vector<Napi::Function>;

  Resource(Environment& environment, Kind kind) : environment_(environment), kind_(kind), id_(++environment.lastId_) {}
  virtual ~Resource() = default;
  Resource(const Resource&) = delete;
  Resource& operator=(const Resource&) = delete;

  // Constructs a resource and hands it to the environment. Constructors do all that can fail.
  template <typename Type, typename... Parameters>
  static Type& open(Parameters&&... parameters) {
    auto resource = std::make_shared<Type>(std::forward<Parameters>(parameters)...);
    resource->enrol();
    return *resource;
  }

  // The open resource behind a handle.
  static Resource& from(const Napi::Value& handle);

  template <typename Type>
  static Type& from(const Napi::Value& handle) {
    Resource& resource = from(handle);
    if (resource.kind_ != Type::kKind) throw SystemError("using a handle", EINVAL);
    return static_cast<Type&>(resource);
  }

  // The shell that a closed resource has left behind a handle.
  template <typename Type>
  static Type& closedFrom(const Napi::Value& handle) {
    Resource& resource = unwrap(handle);
    if (resource.open_ || resource.kind_ != Type::kKind) throw SystemError("using a handle", EINVAL);
    return static_cast<Type&>(resource);
  }

  // Open or not.
  static Resource& unwrap(const Napi::Value& handle);

  // Makes the one handle to this resource. Collecting it abandons the resource.
  Napi::Object expose();

  // A function without arguments for the hot path: its callback data is the object itself.
  template <typename Owner, void (Owner::*method)()>
  Napi::Function bind(Owner* owner) {
    return bindCallback(owner, [](napi_env env, napi_callback_info call) -> napi_value {
      void* data = nullptr;
      napi_get_cb_info(env, call, nullptr, nullptr, nullptr, &data);
      try {
        (static_cast<Owner*>(data)->*method)();
      } catch (const std::bad_alloc&) {
        napi_throw_error(env, "ENOMEM", "Out of memory");
      }
      return nullptr;
    });
  }

  // Adds the listeners of all that this closes to `closed`, so that JavaScript runs only once the work is done.
  void close(Closed* closed = nullptr);
  virtual void abandon() { close(); }
  // Throws if a user may not close this now.
  virtual void checkClosable() {}

  void dependOn(Resource& parent);
  void forget(Resource& parent);

  void listen(const Napi::Function& listener) { listener_ = Napi::Weak(listener); }
  // Calls the listener. Only for use straight from the event loop: anything may be closed by the time it returns.
  void tell(uint32_t notice, int value, const std::function<Napi::Value(Napi::Env)>& detail = nullptr);
  void tellLater(uint32_t notice) { environment_.mailbox()->send({id_, notice, 0}); }

  bool isOpen() const { return open_; }
  Kind kind() const { return kind_; }
  uint64_t id() const { return id_; }
  Environment& environment() const { return environment_; }

 protected:
  // Frees the verbs object. Dependents are closed by now, and parents are still open.
  virtual void release() = 0;
  const std::vector<Resource*>& parents() const { return parents_; }

 private:
  struct ClosingOrder {
    bool operator()(const Resource* first, const Resource* second) const {
      return std::pair(first->kind_, first->id_) < std::pair(second->kind_, second->id_);
    }
  };

  void enrol();
  Napi::Function bindCallback(void* data, napi_callback callback);

  Environment& environment_;
  const Kind kind_;
  const uint64_t id_;
  bool open_ = false;
  std::vector<Resource*> parents_;
  std::set<Resource*, ClosingOrder> dependents_;
  Napi::FunctionReference listener_;
};

void exportResources(Napi::Object exports);

}  // namespace rdma
