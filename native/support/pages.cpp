#include "support/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include "support/system-error.h"

namespace rdma {
namespace {

constexpr int kWritable = PROT_READ | PROT_WRITE;
constexpr int kZeros = MAP_PRIVATE | MAP_ANONYMOUS;

size_t pageBytes() { return static_cast<size_t>(sysconf(_SC_PAGESIZE)); }

size_t roundUp(size_t value, size_t unit) { return (value + unit - 1) / unit * unit; }

}  // namespace

Pages::Pages(size_t length) : length_(length) { map(length, kWritable, kZeros); }

Pages::Pages(size_t length, Huge) : length_(length) {
  // What one page of page table entries covers.
  const size_t hugeBytes = pageBytes() * (pageBytes() / sizeof(uint64_t));
  const size_t rounded = roundUp(length, hugeBytes);
  if (rounded < length || rounded + hugeBytes < rounded) throw SystemError("mmap", ENOMEM);
  reserved_ = tryToMap(rounded, kWritable, kZeros | MAP_HUGETLB | __builtin_ctzl(hugeBytes) << MAP_HUGE_SHIFT);
  if (reserved_) return;
  map(rounded + hugeBytes, kWritable, kZeros);
  const auto address = reinterpret_cast<uintptr_t>(start_);
  start_ += roundUp(address, hugeBytes) - address;
  madvise(start_, rounded, MADV_HUGEPAGE);
}

Pages::Pages(size_t length, File file) : length_(length) {
  const size_t lead = file.offset % pageBytes();
  if (lead + length < length) throw SystemError("mmap", ENOMEM);
  map(lead + length, PROT_READ, MAP_SHARED, {file.descriptor, file.offset - lead});
  start_ += lead;
}

Pages::~Pages() { munmap(mapping_, mappedBytes_); }

void Pages::discard() {
  // Touching a reserved page that was given back can find none, which is SIGBUS.
  if (!reserved_) madvise(mapping_, mappedBytes_, MADV_DONTNEED);
}

bool Pages::tryToMap(size_t bytes, int protection, int flags, File file) {
  mapping_ = mmap(nullptr, bytes, protection, flags, file.descriptor, static_cast<off_t>(file.offset));
  if (mapping_ == MAP_FAILED) return false;
  mappedBytes_ = bytes;
  start_ = static_cast<uint8_t*>(mapping_);
  madvise(mapping_, bytes, MADV_DONTFORK);
  return true;
}

void Pages::map(size_t bytes, int protection, int flags, File file) {
  if (!tryToMap(bytes, protection, flags, file)) throw SystemError("mmap", errno);
}

}  // namespace rdma
