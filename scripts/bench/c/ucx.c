// The UCX side of each comparison, in two processes. It prints the nanoseconds per operation of each round as JSON.
// Usage: ucx call|blocks|write|connect SIZE WARM_UP OPERATIONS
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

enum { kRounds = 5, kBlocks = 1024, kMessageBytes = 64, kMessageId = 1 };

// What each process tells the other.
struct Card {
  uint64_t memory;
  char key[512];
  char worker[2048];
};

static ucp_worker_h worker;
static ucp_ep_h endpoint;
static ucp_rkey_h key;
static ucp_mem_h registration;
static char* memory;
static size_t size;
static struct Card peer;
static long arrived;

static void require(bool condition, const char* what) {
  if (condition) return;
  fprintf(stderr, "ucx: %s failed\n", what);
  exit(1);
}

// It yields while it polls, as the library does on Soft-RoCE.
static void progress(void) {
  if (ucp_worker_progress(worker) == 0) sched_yield();
}

static void finish(ucs_status_ptr_t request) {
  require(!UCS_PTR_IS_ERR(request), "a request");
  if (request == NULL) return;
  while (ucp_request_check_status(request) == UCS_INPROGRESS) progress();
  require(ucp_request_check_status(request) == UCS_OK, "a request");
  ucp_request_free(request);
}

static ucs_status_t onMessage(void* unused, const void* header, size_t headerLength, void* data, size_t length,
                              const ucp_am_recv_param_t* parameters) {
  (void)unused, (void)header, (void)headerLength, (void)parameters;
  memcpy(memory, data, length);
  arrived++;
  return UCS_OK;
}

static void sendMessage(void) {
  finish(ucp_am_send_nbx(endpoint, kMessageId, NULL, 0, memory, kMessageBytes, &(ucp_request_param_t){0}));
}

static void openEndpoint(void) {
  const ucp_ep_params_t parameters = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                                      .address = (ucp_address_t*)peer.worker};
  require(ucp_ep_create(worker, &parameters, &endpoint) == UCS_OK, "ucp_ep_create");
  require(ucp_ep_rkey_unpack(endpoint, peer.key, &key) == UCS_OK, "ucp_ep_rkey_unpack");
}

static void put(size_t from, size_t to, size_t length) {
  const ucp_request_param_t parameters = {.op_attr_mask = UCP_OP_ATTR_FIELD_MEMH, .memh = registration};
  ucs_status_ptr_t request = ucp_put_nbx(endpoint, memory + from, length, peer.memory + to, key, &parameters);
  require(!UCS_PTR_IS_ERR(request), "ucp_put_nbx");
  if (request != NULL) ucp_request_free(request);
}

static void flush(void) { finish(ucp_ep_flush_nbx(endpoint, &(ucp_request_param_t){0})); }

static void call(void) {
  const long before = arrived;
  sendMessage();
  while (arrived == before) progress();
}

// The same lists as ../two-processes.js has.
static void writeBlocks(void) {
  for (size_t index = 0; index < kBlocks; index++)
    put(index * 1031 % kBlocks * size, index * 2053 % kBlocks * size, size);
  flush();
}

static void writeRange(void) {
  put(0, 0, size);
  flush();
}

// Endpoints stay open, so that closing is not counted.
static void writeFirstByte(void) {
  openEndpoint();
  put(0, 0, 1);
  flush();
}

static void setUp(size_t length, int socket) {
  const ucp_params_t wanted = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_AM | UCP_FEATURE_RMA};
  ucp_context_h context = NULL;
  require(ucp_init(&wanted, NULL, &context) == UCS_OK, "ucp_init");
  const ucp_worker_params_t mode = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                    .thread_mode = UCS_THREAD_MODE_SINGLE};
  require(ucp_worker_create(context, &mode, &worker) == UCS_OK, "ucp_worker_create");
  const ucp_am_handler_param_t handler = {
      .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB, .id = kMessageId, .cb = onMessage};
  require(ucp_worker_set_am_recv_handler(worker, &handler) == UCS_OK, "ucp_worker_set_am_recv_handler");

  memory = calloc(1, length);
  require(memory != NULL, "calloc");
  const ucp_mem_map_params_t mapping = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH,
                                        .address = memory,
                                        .length = length};
  require(ucp_mem_map(context, &mapping, &registration) == UCS_OK, "ucp_mem_map");

  struct Card own = {.memory = (uintptr_t)memory};
  void* packed = NULL;
  ucp_address_t* address = NULL;
  size_t bytes = 0;
  require(ucp_rkey_pack(context, registration, &packed, &bytes) == UCS_OK && bytes <= sizeof own.key, "ucp_rkey_pack");
  memcpy(own.key, packed, bytes);
  require(ucp_worker_get_address(worker, &address, &bytes) == UCS_OK && bytes <= sizeof own.worker, "the address");
  memcpy(own.worker, address, bytes);
  require(write(socket, &own, sizeof own) == sizeof own, "write");
  require(recv(socket, &peer, sizeof peer, MSG_WAITALL) == sizeof peer, "recv");
  openEndpoint();
}

static void serve(void) {
  for (long answered = 0;; progress()) {
    for (; answered < arrived; answered++) sendMessage();
  }
}

static double nanoseconds(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

int main(int count, char** words) {
  require(count == 5, "reading the arguments");
  const bool isList = strcmp(words[1], "blocks") == 0;
  const bool isTransfer = isList || strcmp(words[1], "write") == 0;
  void (*operate)(void) = strcmp(words[1], "call") == 0 ? call : writeFirstByte;
  if (isTransfer) operate = isList ? writeBlocks : writeRange;
  size = strtol(words[2], NULL, 0);
  const long operations = strtol(words[4], NULL, 0);

  int sockets[2];
  require(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) == 0, "socketpair");
  const pid_t server = fork();
  require(server >= 0, "fork");
  setUp(isList ? kBlocks * size : size, sockets[server == 0]);
  if (server == 0) serve();

  call();
  for (long done = strtol(words[3], NULL, 0); done > 0; done--) operate();
  // The target has no part in a transfer, so its polling must not be counted.
  if (isTransfer) kill(server, SIGSTOP);
  for (int round = 0; round < kRounds; round++) {
    const double start = nanoseconds();
    for (long done = 0; done < operations; done++) operate();
    printf("%c%.0f", round == 0 ? '[' : ',', (nanoseconds() - start) / (double)operations);
  }
  puts("]");
  fflush(stdout);
  kill(server, SIGKILL);
  _exit(0);
}
