#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <mutex>
#include <thread>
#include <unordered_map>
#include <vector>

#include "support/event-loop.h"

namespace rdma {
namespace {

class Descriptor {
 public:
  Descriptor(const char* syscall, int number) : number_(number) { checkErrno(syscall, number < 0 ? -1 : 0); }
  ~Descriptor() { close(number_); }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  operator int() const { return number_; }

 private:
  int number_;
};

// A thread waits in epoll, and calls the JavaScript thread through a thread-safe function. It never reads a descriptor,
// and knows each only by a ticket that is not used again, so a poller may go at any time.
class NodeApiLoop final : public EventLoop {
 public:
  explicit NodeApiLoop(Owner owner) : owner_(std::move(owner)) {}

  static void start(Napi::Env env, const std::shared_ptr<NodeApiLoop>& loop) {
    // Calls may still be queued when the thread ends, so the function has a share of the loop.
    using Share = std::shared_ptr<NodeApiLoop>;
    auto share = std::make_unique<Share>(loop);
    auto onFreed = [](napi_env, void* data, void*) { delete static_cast<Share*>(data); };
    auto onCall = [](napi_env caller, napi_value, void* self, void*) {
      if (caller != nullptr) static_cast<NodeApiLoop*>(self)->dispatch();
    };
    const Napi::String name = Napi::String::New(env, "rdma-verbs:events");
    NAPI_THROW_IF_FAILED_VOID(env, napi_create_threadsafe_function(env, nullptr, nullptr, name, 0, 1, share.get(),
                                                                   onFreed, loop.get(), onCall, &loop->function_));
    static_cast<void>(share.release());
    loop->env_ = env;
    napi_unref_threadsafe_function(env, loop->function_);
    loop->bellPoller_ = loop->createPoller(loop->bell_, [self = loop.get()] { self->answerBell(); });
    loop->thread_ = std::thread([self = loop.get()] { self->wait(); });
    // Hooks run newest first, so this one runs before the runtime frees the function.
    napi_add_env_cleanup_hook(
        env, [](void* self) { static_cast<NodeApiLoop*>(self)->end(); }, loop.get());
  }

  void ring() override { eventfd_write(bell_, 1); }
  // They wait until the thread-safe function's own call is over.
  bool runsReactions() const override { return false; }

 private:
  class Watch final : public Poller {
   public:
    Watch(NodeApiLoop& loop, int descriptor, Callback onReadable)
        : loop_(loop), descriptor_(descriptor), onReadable_(std::make_shared<Callback>(std::move(onReadable))) {
      checkErrno("epoll_ctl", arm(EPOLL_CTL_ADD));
      loop_.watches_.emplace(ticket_, this);
    }
    ~Watch() override {
      stop();
      keepAlive(false);
    }

    void keepAlive(bool alive) override {
      if (std::exchange(alive_, alive) != alive) loop_.countKeptAlive(alive ? 1 : -1);
    }

    void stop() override {
      if (loop_.watches_.erase(ticket_) != 0) epoll_ctl(loop_.epoll_, EPOLL_CTL_DEL, descriptor_, nullptr);
    }

    // For one event only, or the thread would spin until JavaScript has read the descriptor.
    int arm(int operation) {
      epoll_event event{EPOLLIN | EPOLLONESHOT, {}};
      event.data.u64 = ticket_;
      return epoll_ctl(loop_.epoll_, operation, descriptor_, &event);
    }

    std::shared_ptr<Callback> onReadable() const { return onReadable_; }

   private:
    NodeApiLoop& loop_;
    const uint64_t ticket_ = ++loop_.lastTicket_;
    const int descriptor_;
    const std::shared_ptr<Callback> onReadable_;
    bool alive_ = false;
  };

  std::unique_ptr<Poller> createPoller(int descriptor, Callback onReadable) override {
    return std::make_unique<Watch>(*this, descriptor, std::move(onReadable));
  }

  void countKeptAlive(int change) {
    keptAlive_ += change;
    if (keptAlive_ == 0) napi_unref_threadsafe_function(env_, function_);
    if (keptAlive_ == 1 && change > 0) napi_ref_threadsafe_function(env_, function_);
  }

  void answerBell() {
    eventfd_t rings = 0;
    eventfd_read(bell_, &rings);
    owner_.onRing();
  }

  // The waiting thread.
  void wait() {
    std::array<epoll_event, 64> events{};
    while (!ended_) {
      const int count = epoll_wait(epoll_, events.data(), events.size(), -1);
      if (count <= 0 || ended_) continue;
      {
        const std::lock_guard lock(mutex_);
        for (int index = 0; index < count; index++) readable_.push_back(uint64_t{events[index].data.u64});
      }
      if (napi_call_threadsafe_function(function_, nullptr, napi_tsfn_nonblocking) != napi_ok) return;
    }
  }

  std::vector<uint64_t> takeReadable() {
    const std::lock_guard lock(mutex_);
    return std::exchange(readable_, {});
  }

  Watch* find(uint64_t ticket) const {
    const auto found = watches_.find(ticket);
    return found == watches_.end() ? nullptr : found->second;
  }

  // A callback may destroy any poller, its own too.
  void dispatch() {
    for (const uint64_t ticket : takeReadable()) {
      if (const Watch* watch = find(ticket)) (*watch->onReadable())();
      if (Watch* watch = find(ticket)) watch->arm(EPOLL_CTL_MOD);
    }
  }

  void end() {
    owner_.onEnd();
    bellPoller_.reset();
    ended_ = true;
    epoll_event event{EPOLLIN, {}};
    epoll_ctl(epoll_, EPOLL_CTL_ADD, bell_, &event);
    ring();
    thread_.join();
    napi_release_threadsafe_function(function_, napi_tsfn_abort);
  }

  Owner owner_;
  const Descriptor epoll_{"epoll_create1", epoll_create1(EPOLL_CLOEXEC)};
  const Descriptor bell_{"eventfd", eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
  napi_env env_ = nullptr;
  napi_threadsafe_function function_ = nullptr;
  std::unordered_map<uint64_t, Watch*> watches_;
  std::unique_ptr<Poller> bellPoller_;
  uint64_t lastTicket_ = 0;
  int keptAlive_ = 0;

  std::thread thread_;
  std::atomic<bool> ended_ = false;
  std::mutex mutex_;
  std::vector<uint64_t> readable_;
};

}  // namespace

std::shared_ptr<EventLoop> EventLoop::overNodeApi(Napi::Env env, Owner owner) {
  auto loop = std::make_shared<NodeApiLoop>(std::move(owner));
  NodeApiLoop::start(env, loop);
  return loop;
}

}  // namespace rdma
