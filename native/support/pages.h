#pragma once

#include <cstddef>
#include <cstdint>

namespace rdma {

// Whole pages that share nothing with the heap. A child process does not get them: fork copies pinned pages, which for
// a gibibyte takes seconds.
class Pages {
 public:
  struct Huge {};
  struct File {
    int descriptor;
    uint64_t offset;
  };

  // Zeros.
  explicit Pages(size_t length);
  // Zeros, from the reserved huge pages if there are enough, and otherwise from transparent ones as far as they go.
  Pages(size_t length, Huge);
  // A part of a file, which only a device may read: the processor would fault once the file is truncated.
  Pages(size_t length, File file);
  ~Pages();
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;

  uint8_t* data() const { return start_; }
  size_t length() const { return length_; }
  // Frees the memory behind zeros. They stay mapped, and read as zeros.
  void discard();

 private:
  bool tryToMap(size_t bytes, int protection, int flags, File file = {-1, 0});
  void map(size_t bytes, int protection, int flags, File file = {-1, 0});

  size_t length_;
  void* mapping_ = nullptr;
  size_t mappedBytes_ = 0;
  uint8_t* start_ = nullptr;
  bool reserved_ = false;
};

}  // namespace rdma
