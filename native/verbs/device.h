#pragma once

#include "support/resource.h"
#include "verbs/context.h"

namespace rdma {

// One handle to a device: the root of all that was created through it.
class Device final : public Resource {
 public:
  static constexpr Kind kKind = Kind::kDevice;

  Device(Environment& environment, const std::string& key)
      : Resource(environment, kKind), context_(Context::open(environment, key)) {
    context_->devices.insert(id());
  }

  const Handle<ibv_context>& verbs() const { return context_->verbs(); }

  Context& context() const { return *context_; }

 private:
  void release() override {
    context_->devices.erase(id());
    context_.reset();
  }

  std::shared_ptr<Context> context_;
};

}  // namespace rdma
