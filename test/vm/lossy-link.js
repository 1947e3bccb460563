// Runs in two guests, which send each other checked messages. It never ends by itself: the last acknowledgement can be
// lost like any packet, and Soft-RoCE would then repeat its message for ever to a queue pair that is gone. That is also
// why `ibv_rc_pingpong` cannot serve here, since each of its sides leaves as soon as it is done.
const assert = require('node:assert/strict');
const { openDevice } = require('rdma-verbs');
const { meet } = require('../helpers/meet');

const { RDMA_VERBS_GUEST, RDMA_VERBS_PEER_ADDRESS } = process.env;
const ROUNDS = 50;
const BYTES = 4096;

async function main() {
  const swap = await meet(RDMA_VERBS_PEER_ADDRESS);
  const domain = openDevice().createProtectionDomain();
  const queuePair = domain.createQueuePair();
  const inbox = domain.allocate(BYTES);
  const outbox = domain.allocate(BYTES);
  queuePair.connect(await swap(queuePair.endpoint), { ackTimeout: 60, retryCount: 7 });
  await swap();
  for (let round = 0; round < ROUNDS; round++) {
    outbox.buffer.fill(`${round} from ${RDMA_VERBS_GUEST}`);
    await Promise.all([queuePair.receive(inbox), queuePair.send(outbox)]);
    assert.deepEqual(inbox.buffer, Buffer.alloc(BYTES, `${round} from ${1 - RDMA_VERBS_GUEST}`));
  }
  console.log(`${RDMA_VERBS_GUEST}: ${ROUNDS} rounds`);
}

main();
