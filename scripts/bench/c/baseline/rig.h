// Connected queue pairs and regions on the first device, set up as the library's defaults would.
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>

enum { kQueueDepth = 64, kInlineBytes = 64 };

struct Rig {
  struct ibv_cq* completions;
  // Each initiator is connected to the responder of the same index.
  struct ibv_qp** initiators;
  struct ibv_qp** responders;
  struct ibv_mr** sources;
  struct ibv_mr* target;
};

// Ends the program if `succeeded` is false.
void require(bool succeeded, const char* what);

struct Rig createRig(long queuePairs, long regions, long size, long sendDepth);
