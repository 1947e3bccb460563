#pragma once

#include "support/pages.h"
#include "verbs/held.h"

namespace rdma {

// Owns an ibv_mr, and keeps its domain alive.
class Pinning {
 public:
  Pinning() = default;
  Pinning(const char* syscall, ibv_mr* created, Handle<ibv_pd> domain)
      : domain_(std::move(domain)), verbs_(checkPointer(syscall, created)) {}

  ibv_mr* get() const { return verbs_.get(); }
  // Returns whether the device has let go of the memory. EIO means that the device itself is gone.
  bool end() {
    const int result = verbs_ ? ibv_dereg_mr(verbs_.release()) : 0;
    domain_.reset();
    return result == 0 || result == EIO;
  }

 private:
  struct Deregister {
    void operator()(ibv_mr* region) const { ibv_dereg_mr(region); }
  };

  Handle<ibv_pd> domain_;
  std::unique_ptr<ibv_mr, Deregister> verbs_;
};

class Region final : public Held {
 public:
  static constexpr Kind kKind = Kind::kRegion;

  // The memory behind a registration: pages of our own, a JavaScript buffer, or neither for a dma-buf.
  struct Memory {
    std::shared_ptr<Pages> pages;
    // Whether the pages were there before the region, and so may hold anything.
    bool sharesPages = false;
    Napi::ObjectReference buffer;
    bool detachable = false;
    // Whether the processor may read it, as an inline post does.
    bool readable = false;
    bool writable = false;
    uint64_t address = 0;
    uint64_t length = 0;
  };

  Region(ProtectionDomain& domain, Pinning verbs, Memory memory)
      : Held(domain, kKind),
        memory_(std::move(memory)),
        verbs_(std::move(verbs)),
        key_(verbs_.get()->lkey),
        plain_(memory_.readable && memory_.writable) {}

  ibv_mr* verbs() const { return verbs_.get(); }
  uint32_t localKey() const { return key_; }
  uint64_t address() const { return memory_.address; }
  bool covers(uint64_t offset, uint64_t length) const { return offset + length <= memory_.length; }
  bool isHostMemory() const { return memory_.readable; }
  bool isWritable() const { return memory_.writable; }
  bool isPlain() const { return plain_; }
  bool isDetachable() const { return memory_.detachable; }
  // Whether its detachable buffer still has all of its bytes.
  bool isIntact() const;
  // Says that JavaScript or a peer may write to it. Closing one that neither they nor any work has had gives its pages
  // back at once, without waiting for the garbage collector, since they can hold only zeros.
  void handOut() { handedOut_ = true; }

  // What is left to do once a region is closed. The memory outlives the registration.
  struct Remains {
    Memory memory;
    Pinning verbs;

    // Returns whether the key is dead. Any thread may call it.
    bool deregister();
    // On the region's own thread, if it is not.
    void leak();
  };

  // Makes closing leave the deregistration to whoever calls `takeRemains`.
  void postpone() { postponed_ = true; }
  Remains takeRemains() { return {std::move(memory_), std::move(verbs_)}; }

 private:
  void destroy() override;

  Memory memory_;
  Pinning verbs_;
  uint32_t key_;
  const bool plain_;
  bool handedOut_ = false;
  bool postponed_ = false;
};

Pinning registerMemory(const Handle<ibv_pd>& domain, void* start, size_t length, unsigned access);

}  // namespace rdma
