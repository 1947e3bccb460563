#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <utility>

namespace rdma::mad {

constexpr size_t kDatagramBytes = 256;

struct Datagram {
  std::array<uint8_t, kDatagramBytes> bytes{};
  size_t length = 0;
  // Non-zero when this is one of our own requests, handed back undelivered.
  int status = 0;
};

struct Envelope {
  int managementClass;
  int classVersion;
  int lid;
  int serviceLevel;
  int pkeyIndex;
  // How long the kernel accepts a reply.
  int lifetimeMilliseconds;
};

// Called on the port's thread.
class Listener {
 public:
  virtual ~Listener() = default;
  virtual void deliver(const Datagram& datagram) = 0;
};

// One umad descriptor and the thread that reads it, shared by every worker. Each listener sees every reply and picks
// out its own, so nothing here knows a wire layout.
class SharedPort {
 public:
  // The process's port of this name. It stays open until the process ends or the device fails.
  static std::shared_ptr<SharedPort> open(const std::string& device, int port);

  SharedPort(const std::string& device, int port);
  ~SharedPort();
  SharedPort(const SharedPort&) = delete;
  SharedPort& operator=(const SharedPort&) = delete;

  void send(const Envelope& envelope, const Datagram& datagram);

  // The thread sleeps while there are no listeners. Once remove() returns, the listener is not called again.
  void add(Listener* listener);
  void remove(Listener* listener);

  // Ends the thread, after it has read the replies that are on their way.
  void stop();

 private:
  struct Descriptor {
    Descriptor(const std::string& device, int port);
    ~Descriptor();
    Descriptor(const Descriptor&) = delete;
    Descriptor& operator=(const Descriptor&) = delete;

    int number;
  };

  int agentFor(const Envelope& envelope);
  bool awaitListeners();
  bool receive();
  void run();

  Descriptor descriptor_;
  std::atomic<int> failure_{0};
  std::atomic<bool> stopping_{false};
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::pair<int, int>, int> agents_;
  std::set<Listener*> listeners_;
  std::thread thread_;
};

}  // namespace rdma::mad
