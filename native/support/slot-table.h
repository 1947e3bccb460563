#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "support/system-error.h"

namespace rdma {

// Names objects by a ticket, a slot and its generation, so that a stale name finds nothing.
template <typename Item>
class SlotTable {
 public:
  static uint32_t slotOf(uint32_t ticket) { return ticket & kSlotMask; }

  uint32_t add(Item* item) {
    if (vacant_.empty()) {
      if (entries_.size() > kSlotMask) throw SystemError("allocating a slot", ENOSPC);
      entries_.push_back({nullptr, static_cast<uint32_t>(entries_.size())});
      vacant_.push_back(entries_.back().ticket);
    }
    Entry& entry = entries_[vacant_.front()];
    vacant_.pop_front();
    entry = {item, (entry.ticket + kSlotMask + 1) & kTicketMask};
    return entry.ticket;
  }

  // The ticket finds nothing from now on, and its slot stays taken until `vacate`.
  void clear(uint32_t ticket) { entries_[slotOf(ticket)].item = nullptr; }
  void vacate(uint32_t ticket) { vacant_.push_back(slotOf(ticket)); }
  void remove(uint32_t ticket) {
    clear(ticket);
    vacate(ticket);
  }

  Item* find(uint32_t ticket) const {
    if (slotOf(ticket) >= entries_.size()) return nullptr;
    const Entry& entry = entries_[slotOf(ticket)];
    return entry.ticket == ticket ? entry.item : nullptr;
  }

  Item* inSlot(uint32_t slot) const { return entries_[slot].item; }

 private:
  static constexpr uint32_t kSlotMask = (1U << 20) - 1;
  // 31 bits, so that a ticket is a small integer to V8.
  static constexpr uint32_t kTicketMask = (1U << 31) - 1;

  struct Entry {
    Item* item;
    uint32_t ticket;
  };

  std::vector<Entry> entries_;
  std::deque<uint32_t> vacant_;
};

}  // namespace rdma
