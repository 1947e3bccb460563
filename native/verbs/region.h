#pragma once

#include "support/pages.h"
#include "verbs/held.h"

namespace rdma {

class Region final : public Held {
 public:
  static constexpr Kind kKind = Kind::kRegion;

  // The memory behind a registration: pages of our own, a JavaScript buffer, or neither for a dma-buf.
  struct Memory {
    std::shared_ptr<Pages> pages;
    Napi::ObjectReference buffer;
    bool detachable = false;
    uint64_t address = 0;
    uint64_t length = 0;
  };

  Region(ProtectionDomain& domain, Handle<ibv_mr> verbs, Memory memory)
      : Held(domain, kKind), memory_(std::move(memory)), verbs_(std::move(verbs)), key_(verbs_->lkey) {}

  ibv_mr* verbs() const { return verbs_.get(); }
  uint32_t localKey() const { return key_; }
  uint64_t address() const { return memory_.address; }
  bool covers(uint64_t offset, uint64_t length) const { return offset + length <= memory_.length; }
  // Whether the processor can read it, as an inline post does.
  bool isHostMemory() const { return memory_.pages || !memory_.buffer.IsEmpty(); }
  bool isDetachable() const { return memory_.detachable; }
  bool isDetached() const;

 private:
  void destroy() override {
    verbs_.reset();
    memory_.pages.reset();
    memory_.buffer.Reset();
  }

  Memory memory_;
  Handle<ibv_mr> verbs_;
  uint32_t key_;
};

Handle<ibv_mr> registerMemory(const Handle<ibv_pd>& domain, void* start, size_t length, unsigned access);

}  // namespace rdma
