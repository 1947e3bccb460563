#include "mad/shared-port.h"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "mad/library.h"

namespace rdma::mad {
namespace {

constexpr int kGeneralServicesQueuePair = 1;
constexpr int kGeneralServicesQkey = static_cast<int>(0x80010000U);
// A simulated descriptor cannot be polled together with a real one, so the wait is bounded instead of interrupted.
constexpr int kReceiveMilliseconds = 20;
constexpr int kMostDrainedAtExit = 4096;

// libibumad's header, whose size is known only at run time, and then the datagram.
struct Packet {
  uint8_t* payload() { return bytes.data() + library().headerSize(); }

  alignas(ib_user_mad) std::array<uint8_t, sizeof(ib_user_mad) + kDatagramBytes> bytes{};
};

// process.exit() runs no cleanup hooks, so the threads are stopped from a static destructor.
class Registry {
 public:
  ~Registry() {
    const std::lock_guard lock(mutex);
    for (auto& entry : *ports) entry.second->stop();
  }

  std::mutex mutex;
  // Left for the kernel to close, because ibsim crashes on a reply to a closed port.
  using Ports = std::map<std::pair<std::string, int>, std::shared_ptr<SharedPort>>;
  Ports* ports = new Ports();
};

// libibumad returns one fixed code for most failures, and leaves the real one in errno.
int errorOf(int result) { return errno != 0 ? errno : -result; }

}  // namespace

SharedPort::Descriptor::Descriptor(const std::string& device, int port) {
  const Library& umad = library();
  errno = 0;
  number = umad.openPort(device.c_str(), port);
  if (number < 0) throw SystemError("umad_open_port", errorOf(number));
  // libibumad opens it without O_CLOEXEC. A simulated descriptor refuses this, and is not inherited anyway.
  fcntl(number, F_SETFD, FD_CLOEXEC);
}

SharedPort::Descriptor::~Descriptor() { library().closePort(number); }

std::shared_ptr<SharedPort> SharedPort::open(const std::string& device, int port) {
  static Registry registry;
  const std::lock_guard lock(registry.mutex);
  const auto key = std::make_pair(device, port);
  const auto known = registry.ports->find(key);
  if (known != registry.ports->end() && known->second->failure_ == 0) return known->second;
  return registry.ports->insert_or_assign(key, std::make_shared<SharedPort>(device, port)).first->second;
}

SharedPort::SharedPort(const std::string& device, int port) : descriptor_(device, port), thread_([this] { run(); }) {}

SharedPort::~SharedPort() { stop(); }

void SharedPort::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  if (thread_.joinable()) thread_.join();
}

void SharedPort::add(Listener* listener) {
  {
    const std::lock_guard lock(mutex_);
    listeners_.insert(listener);
  }
  changed_.notify_one();
}

void SharedPort::remove(Listener* listener) {
  const std::lock_guard lock(mutex_);
  listeners_.erase(listener);
}

int SharedPort::agentFor(const Envelope& envelope) {
  const std::lock_guard lock(mutex_);
  const auto key = std::make_pair(envelope.managementClass, envelope.classVersion);
  if (const auto known = agents_.find(key); known != agents_.end()) return known->second;
  errno = 0;
  // With no methods and no multi-packet transfers, the agent gets only single replies to its own requests.
  const int agent = library().registerAgent(descriptor_.number, key.first, key.second, 0, nullptr);
  if (agent < 0) throw SystemError("umad_register", errorOf(agent));
  return agents_[key] = agent;
}

void SharedPort::send(const Envelope& envelope, const Datagram& datagram) {
  if (failure_ != 0) throw SystemError("umad_recv", failure_);
  const Library& umad = library();
  const int agent = agentFor(envelope);
  Packet packet;
  std::memcpy(packet.payload(), datagram.bytes.data(), kDatagramBytes);
  umad.setAddress(packet.bytes.data(), envelope.lid, kGeneralServicesQueuePair, envelope.serviceLevel,
                  kGeneralServicesQkey);
  umad.setPkeyIndex(packet.bytes.data(), envelope.pkeyIndex);
  const int result =
      umad.send(descriptor_.number, agent, packet.bytes.data(), kDatagramBytes, envelope.lifetimeMilliseconds, 0);
  if (result < 0) throw SystemError("umad_send", errorOf(result));
}

bool SharedPort::awaitListeners() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return stopping_ || !listeners_.empty(); });
  return !stopping_;
}

// Returns whether a datagram arrived.
bool SharedPort::receive() {
  const Library& umad = library();
  Packet packet;
  int length = kDatagramBytes;
  // A wait that fails or is woken for nothing says nothing about the port; only a read does.
  if (umad.poll(descriptor_.number, kReceiveMilliseconds) < 0) return false;
  const int result = umad.receive(descriptor_.number, packet.bytes.data(), &length, 0);
  if (result < 0) {
    const int error = errorOf(result);
    // Anything else, such as a removed device, would fail again at once.
    if (error != EAGAIN && error != EINTR) failure_ = error;
    return false;
  }
  Datagram datagram;
  datagram.length = std::min(static_cast<size_t>(length), kDatagramBytes);
  datagram.status = umad.status(packet.bytes.data());
  std::memcpy(datagram.bytes.data(), packet.payload(), datagram.length);
  const std::lock_guard lock(mutex_);
  for (Listener* listener : listeners_) listener->deliver(datagram);
  return true;
}

void SharedPort::run() {
  for (bool running = true; running && failure_ == 0;) {
    // The last round reads what is still on its way: ibsim can hang at exit on a reply that arrives later.
    running = awaitListeners();
    int drained = 0;
    while (receive() && drained < kMostDrainedAtExit) drained += stopping_ ? 1 : 0;
  }
}

}  // namespace rdma::mad
