#include "support/environment.h"

#include <cstdlib>
#include <string_view>

#include "support/resource.h"

namespace rdma {
namespace {

// Bun aborts in most of libuv's functions, and Deno's uv_poll fires only once. Both claim a version of libuv.
bool hasLibuv(Napi::Env env) {
  // So that the tests can run the other loop under Node, and under the sanitizers.
  const char* choice = std::getenv("RDMA_VERBS_EVENT_LOOP");
  if (choice != nullptr && std::string_view(choice) == "node-api") return false;
  const auto versions = env.Global().Get("process").ToObject().Get("versions").ToObject();
  return !versions.Has("bun") && !versions.Has("deno");
}

}  // namespace

Environment::Environment(Napi::Env env) : env_(env) {
  const auto create = hasLibuv(env) ? EventLoop::overLibuv : EventLoop::overNodeApi;
  loop_ = create(env, {[this] { deliverLetters(); }, [this] { shutDown(); }});
  mailbox_ = std::make_shared<Mailbox>(*loop_);
}

void Environment::install(Napi::Env env) {
  try {
    env.SetInstanceData(new Environment(env));
  } catch (const SystemError& failure) {
    throw toError(env, failure);
  } catch (const std::system_error& failure) {
    throw toError(env, SystemError("pthread_create", failure.code().value()));
  }
}

std::shared_ptr<Resource> Environment::find(uint64_t id) const {
  const auto found = resources_.find(id);
  return found == resources_.end() ? nullptr : found->second;
}

void Environment::deliverLetters() {
  for (const Mailbox::Letter& letter : mailbox_->collect()) {
    auto detail = [&letter](Napi::Env env) { return Napi::Number::New(env, letter.detail); };
    if (const auto resource = find(letter.resource)) resource->tell(letter.notice, letter.value, detail);
  }
}

void Environment::shutDown() {
  mailbox_->shut();
  // Oldest first, so that parents put their children in order.
  while (!resources_.empty()) resources_.begin()->second->close();
  shared_.clear();
}

}  // namespace rdma
