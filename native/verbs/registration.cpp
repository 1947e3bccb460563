#include <optional>

#include "verbs/exports.h"
#include "verbs/region.h"

// The ways in which a region comes about.
namespace rdma {
namespace {

// The pages outlive whichever goes first, the buffer or the region.
Napi::ArrayBuffer bufferOver(Napi::Env env, const std::shared_ptr<Pages>& pages) {
  auto onCollected = [](Napi::Env, void*, std::shared_ptr<Pages>* share) { delete share; };
  auto share = std::make_unique<std::shared_ptr<Pages>>(pages);
  const auto buffer = Napi::ArrayBuffer::New(env, pages->data(), pages->length(), onCollected, share.get());
  static_cast<void>(share.release());
  return buffer;
}

std::shared_ptr<Pages> pagesFor(size_t length, Call call) {
  switch (integerOf(call[3])) {
    case Backing::kHugePages:
      return std::make_shared<Pages>(length, Pages::Huge{});
    case Backing::kFile:
      return std::make_shared<Pages>(length, Pages::File{integerOf<int>(call[4]), integerOf<uint64_t>(call[5])});
    default:
      return std::make_shared<Pages>(length);
  }
}

// One registration, in three steps so that the slow one can run on another thread.
class Registration {
 public:
  // Takes a domain, a DataView to register or a length, and access flags. A length comes with a Backing, and for a
  // file with its descriptor and an offset.
  explicit Registration(Call call)
      : domainId_(Resource::from<ProtectionDomain>(call[0]).id()),
        domain_(Resource::from<ProtectionDomain>(call[0]).verbs()),
        access_(integerOf(call[2])) {
    if (call[1].IsNumber()) {
      memory_.length = integerOf<uint64_t>(call[1]);
      memory_.pages = pagesFor(memory_.length, call);
      memory_.readable = integerOf(call[3]) != Backing::kFile;
      start_ = memory_.pages->data();
    } else {
      napi_value buffer = nullptr;
      size_t length = 0;
      const Napi::Env env = call.Env();
      NAPI_THROW_IF_FAILED_VOID(env, napi_get_dataview_info(env, call[1], &length, &start_, &buffer, nullptr));
      memory_.length = length;
      memory_.readable = true;
      memory_.buffer = Napi::Persistent(Napi::Object(env, buffer));
      memory_.detachable = Napi::Value(env, buffer).IsArrayBuffer();
    }
    memory_.address = reinterpret_cast<uintptr_t>(start_);
    memory_.writable = (access_ & IBV_ACCESS_LOCAL_WRITE) != 0 && memory_.readable;
  }

  void pin() { verbs_ = registerMemory(domain_, start_, memory_.length, access_); }

  Napi::Object finish(Napi::Env env) {
    const auto domain = Environment::of(env).find(domainId_);
    if (!domain) throw SystemError("ibv_reg_mr", ECANCELED);
    const Napi::Value buffer = memory_.pages && memory_.readable ? bufferOver(env, memory_.pages) : env.Undefined();
    Fields handle(openRegion(static_cast<ProtectionDomain&>(*domain), std::move(verbs_), std::move(memory_)));
    handle.set("buffer", buffer);
    return handle;
  }

  static Napi::Object openRegion(ProtectionDomain& domain, Pinning verbs, Region::Memory memory) {
    Region& region = Resource::open<Region>(domain, std::move(verbs), std::move(memory));
    Fields handle(region.exposeWithTicket());
    handle.set("address", Napi::BigInt::New(domain.environment().env(), region.address()));
    handle.set("key", region.verbs()->rkey);
    return handle;
  }

 private:
  uint64_t domainId_;
  Handle<ibv_pd> domain_;
  unsigned access_;
  void* start_ = nullptr;
  Region::Memory memory_;
  Pinning verbs_;
};

class RegistrationWorker final : public Napi::AsyncWorker {
 public:
  explicit RegistrationWorker(Call call) : AsyncWorker(call.Env(), "rdma-verbs:register"), registration_(call) {}

  const Napi::Promise::Deferred deferred{Env()};

 private:
  void Execute() override {
    try {
      registration_.pin();
    } catch (const SystemError& failure) {
      failure_ = failure;
    }
  }

  void OnOK() override {
    try {
      if (failure_) throw SystemError(*failure_);
      deferred.Resolve(registration_.finish(Env()));
    } catch (const SystemError& failure) {
      deferred.Reject(toError(Env(), failure).Value());
    }
  }

  void OnError(const Napi::Error& error) override { deferred.Reject(error.Value()); }

  Registration registration_;
  std::optional<SystemError> failure_;
};

Napi::Object createRegion(Call call) {
  Registration registration(call);
  registration.pin();
  return registration.finish(call.Env());
}

Napi::Promise createRegionAsync(Call call) {
  // A worker deletes itself when it has run.
  auto* worker = new RegistrationWorker(call);
  worker->Queue();
  return worker->deferred.Promise();
}

// Takes a domain, a descriptor, an offset, a length and access flags.
Napi::Object createDmabufRegion(Call call) {
  auto& domain = Resource::from<ProtectionDomain>(call[0]);
  Region::Memory memory;
  // The device's address must have the same offset within its page as the buffer has.
  memory.address = integerOf<uint64_t>(call[2]);
  memory.length = integerOf<uint64_t>(call[3]);
  memory.writable = (integerOf(call[4]) & IBV_ACCESS_LOCAL_WRITE) != 0;
  ibv_mr* region = ibv_reg_dmabuf_mr(domain.verbs().get(), memory.address, memory.length, memory.address,
                                     integerOf<int>(call[1]), integerOf<int>(call[4]));
  return Registration::openRegion(domain, {"ibv_reg_dmabuf_mr", region, domain.verbs()}, std::move(memory));
}

}  // namespace

void exportRegistrations(Napi::Object exports) {
  define(exports, "createRegion", createRegion);
  define(exports, "createRegionAsync", createRegionAsync);
  define(exports, "createDmabufRegion", createDmabufRegion);
}

}  // namespace rdma
