#pragma once

#include <napi.h>

#include <map>
#include <memory>
#include <typeindex>
#include <vector>

#include "support/mailbox.h"

namespace rdma {

class Resource;

// The state of one JavaScript thread. It owns every open resource, and closes them all when the thread ends.
class Environment {
 public:
  static void install(Napi::Env env);
  static Environment& of(Napi::Env env) { return *env.GetInstanceData<Environment>(); }

  Napi::Env env() const { return env_; }
  EventLoop& loop() const { return *loop_; }
  const std::shared_ptr<Mailbox>& mailbox() const { return mailbox_; }

  // The thread's one instance of a type, made on first use and destroyed after the last resource.
  template <typename Shared>
  Shared& shared() {
    std::shared_ptr<void>& instance = shared_[typeid(Shared)];
    if (!instance) instance = std::make_shared<Shared>();
    return *static_cast<Shared*>(instance.get());
  }

  std::shared_ptr<Resource> find(uint64_t id) const;

 private:
  friend class Resource;

  explicit Environment(Napi::Env env);
  void deliverLetters();
  void shutDown();

  Napi::Env env_;
  std::shared_ptr<EventLoop> loop_;
  std::shared_ptr<Mailbox> mailbox_;
  std::map<std::type_index, std::shared_ptr<void>> shared_;
  std::map<uint64_t, std::shared_ptr<Resource>> resources_;
  uint64_t lastId_ = 0;
};

}  // namespace rdma
