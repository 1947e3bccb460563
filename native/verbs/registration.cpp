#include <optional>

#include "verbs/exports.h"
#include "verbs/region.h"

// The ways in which a region comes about.
namespace rdma {
namespace {

using PagesHandle = Napi::External<std::shared_ptr<Pages>>;

// The pages outlive whichever goes first, the buffer or the region.
Napi::ArrayBuffer bufferOver(Napi::Env env, const std::shared_ptr<Pages>& pages) {
  auto onCollected = [](Napi::Env, void*, std::shared_ptr<Pages>* share) { delete share; };
  auto share = std::make_unique<std::shared_ptr<Pages>>(pages);
  const auto buffer = Napi::ArrayBuffer::New(env, pages->data(), pages->length(), onCollected, share.get());
  static_cast<void>(share.release());
  return buffer;
}

// Takes a Backing from argument `first` on, and for a file its descriptor and an offset.
std::shared_ptr<Pages> pagesFor(size_t length, Call call, size_t first) {
  switch (integerOf(call[first])) {
    case Backing::kHugePages:
      return std::make_shared<Pages>(length, Pages::Huge{});
    case Backing::kFile:
      return std::make_shared<Pages>(
          length, Pages::File{integerOf<int>(call[first + 1]), integerOf<uint64_t>(call[first + 2])});
    default:
      return std::make_shared<Pages>(length);
  }
}

// Takes a length and a Backing. The handle registers the pages, and keeps them even if their buffer is detached.
Napi::Object allocatePages(Call call) {
  const Napi::Env env = call.Env();
  auto share = std::make_unique<std::shared_ptr<Pages>>(pagesFor(integerOf<uint64_t>(call[0]), call, 1));
  Fields result(Napi::Object::New(env));
  result.set("buffer", bufferOver(env, *share));
  const auto handle =
      PagesHandle::New(env, share.get(), [](Napi::Env, std::shared_ptr<Pages>* owned) { delete owned; });
  static_cast<void>(share.release());
  result.set("handle", handle);
  return result;
}

// One registration, in three steps so that the slow one can run on another thread.
class Registration {
 public:
  // Takes a domain, the memory, access flags, and what RegionArguments in binding/types.ts lists for that memory.
  explicit Registration(Call call)
      : domainId_(Resource::from<ProtectionDomain>(call[0]).id()),
        domain_(Resource::from<ProtectionDomain>(call[0]).verbs()),
        access_(integerOf(call[2])) {
    if (call[1].IsExternal()) {
      useExistingPages(call);
    } else if (!call[1].IsNumber()) {
      useView(call);
    } else if (integerOf(call[3]) == Backing::kDmabuf) {
      useDmabuf(call);
    } else {
      memory_.length = integerOf<uint64_t>(call[1]);
      memory_.pages = pagesFor(memory_.length, call, 3);
      memory_.readable = integerOf(call[3]) != Backing::kFile;
      start_ = memory_.pages->data();
    }
    if (!dmabuf_) memory_.address = reinterpret_cast<uintptr_t>(start_);
    memory_.writable = (access_ & IBV_ACCESS_LOCAL_WRITE) != 0 && (memory_.readable || dmabuf_);
  }

  void pin() {
    if (!dmabuf_) {
      verbs_ = registerMemory(domain_, start_, memory_.length, access_);
      return;
    }
    ibv_mr* region = ibv_reg_dmabuf_mr(domain_.get(), memory_.address, memory_.length, memory_.address, *dmabuf_,
                                       static_cast<int>(access_));
    verbs_ = {"ibv_reg_dmabuf_mr", region, domain_};
  }

  Napi::Object finish(Napi::Env env) {
    const auto domain = Environment::of(env).find(domainId_);
    if (!domain) throw SystemError("ibv_reg_mr", ECANCELED);
    const bool hasNewBytes = memory_.pages && memory_.readable && !memory_.sharesPages;
    const Napi::Value buffer = hasNewBytes ? bufferOver(env, memory_.pages) : env.Undefined();
    Region& region =
        Resource::open<Region>(static_cast<ProtectionDomain&>(*domain), std::move(verbs_), std::move(memory_));
    Fields handle(region.exposeWithTicket());
    handle.set("address", Napi::BigInt::New(env, region.address()));
    handle.set("key", region.verbs()->rkey);
    handle.set("buffer", buffer);
    return handle;
  }

 private:
  void useView(Call call) {
    napi_value buffer = nullptr;
    size_t length = 0;
    const Napi::Env env = call.Env();
    NAPI_THROW_IF_FAILED_VOID(env, napi_get_dataview_info(env, call[1], &length, &start_, &buffer, nullptr));
    memory_.length = length;
    memory_.readable = true;
    memory_.buffer = Napi::Persistent(Napi::Object(env, buffer));
    memory_.detachable = Napi::Value(env, buffer).IsArrayBuffer();
  }

  void useExistingPages(Call call) {
    const auto offset = integerOf<uint64_t>(call[3]);
    memory_.length = integerOf<uint64_t>(call[4]);
    memory_.pages = *call[1].As<PagesHandle>().Data();
    const size_t whole = memory_.pages->length();
    if (offset > whole || memory_.length > whole - offset) throw SystemError("ibv_reg_mr", EINVAL);
    memory_.sharesPages = true;
    memory_.readable = true;
    start_ = memory_.pages->data() + offset;
  }

  void useDmabuf(Call call) {
    memory_.length = integerOf<uint64_t>(call[1]);
    dmabuf_ = integerOf<int>(call[4]);
    // The device's address must have the same offset within its page as the buffer has.
    memory_.address = integerOf<uint64_t>(call[5]);
  }

  uint64_t domainId_;
  Handle<ibv_pd> domain_;
  unsigned access_;
  void* start_ = nullptr;
  // Its descriptor.
  std::optional<int> dmabuf_;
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

}  // namespace

void exportRegistrations(Napi::Object exports) {
  define(exports, "createRegion", createRegion);
  define(exports, "createRegionAsync", createRegionAsync);
  define(exports, "allocatePages", allocatePages);
}

}  // namespace rdma
