#include "support/environment.h"

#include "support/resource.h"

namespace rdma {

Environment::Environment(Napi::Env env) : env_(env), mailbox_(std::make_shared<Mailbox>(&bell_)) {
  uv_loop_t* loop = nullptr;
  NAPI_THROW_IF_FAILED_VOID(env, napi_get_uv_event_loop(env, &loop));
  auto onRing = [](uv_async_t* bell) { static_cast<Environment*>(bell->data)->deliverLetters(); };
  if (uv_async_init(loop, &bell_, onRing) != 0) throw Napi::Error::New(env, "uv_async_init failed");
  bell_.data = this;
  uv_unref(reinterpret_cast<uv_handle_t*>(&bell_));
}

void Environment::install(Napi::Env env) {
  // Node deletes instance data only after every asynchronous cleanup hook has finished.
  auto* environment = new Environment(env);
  env.SetInstanceData(environment);
  auto onEnd = [](napi_async_cleanup_hook_handle hook, void* self) { static_cast<Environment*>(self)->shutDown(hook); };
  NAPI_THROW_IF_FAILED_VOID(env, napi_add_async_cleanup_hook(env, onEnd, environment, nullptr));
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

void Environment::shutDown(napi_async_cleanup_hook_handle hook) {
  mailbox_->shut();
  // Oldest first, so that parents put their children in order.
  while (!resources_.empty()) resources_.begin()->second->close();
  shared_.clear();
  // The pollers closed above are freed in the same turn of the loop as the bell.
  cleanupHook_ = hook;
  uv_close(reinterpret_cast<uv_handle_t*>(&bell_), [](uv_handle_t* bell) {
    napi_remove_async_cleanup_hook(static_cast<Environment*>(bell->data)->cleanupHook_);
  });
}

}  // namespace rdma
