"""The pyverbs side of a comparison: one write at a time, waiting on events, like c/baseline with depth=1."""

import json
import sys
import time

import pyverbs.enums as verbs
from pyverbs.addr import AHAttr, GlobalRoute
from pyverbs.cq import CQ, CompChannel
from pyverbs.device import Context, get_device_list
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr
from pyverbs.wr import SGE, SendWR

IPV4_GID_INDEX = 1


def connect(context: Context, queue_pair: QP, peer: QP) -> None:
    route = GlobalRoute(dgid=context.query_gid(1, IPV4_GID_INDEX), sgid_index=IPV4_GID_INDEX)
    attributes = QPAttr()
    attributes.ah_attr = AHAttr(gr=route, is_global=1, port_num=1)
    attributes.dest_qp_num = peer.qp_num
    attributes.path_mtu = context.query_port(1).active_mtu
    attributes.qp_access_flags = verbs.IBV_ACCESS_REMOTE_WRITE
    attributes.timeout = 16
    attributes.retry_cnt = attributes.rnr_retry = 7
    queue_pair.to_rts(attributes)


def main(settings: dict[str, str]) -> None:
    size, operations = int(settings["size"]), int(settings["operations"])
    context = Context(name=get_device_list()[0].name.decode())
    domain, channel = PD(context), CompChannel(context)
    queue = CQ(context, 256, None, channel, 0)
    creation = QPInitAttr(qp_type=verbs.IBV_QPT_RC, scq=queue, rcq=queue, cap=QPCap(64, 64, 4, 4, 64))
    initiator, responder = QP(domain, creation), QP(domain, creation)
    connect(context, initiator, responder)
    connect(context, responder, initiator)
    source, target = (MR(domain, size, verbs.IBV_ACCESS_LOCAL_WRITE | verbs.IBV_ACCESS_REMOTE_WRITE) for _ in range(2))
    source.write(b"\1" * size, size)
    flags = verbs.IBV_SEND_SIGNALED | verbs.IBV_SEND_INLINE
    work = SendWR(opcode=verbs.IBV_WR_RDMA_WRITE, num_sge=1, sg=[SGE(source.buf, size, source.lkey)], send_flags=flags)
    work.set_wr_rdma(target.rkey, target.buf)

    rounds = []
    armed = False
    for _ in range(int(settings["rounds"]) + 1):
        start = time.monotonic_ns()
        for _ in range(operations):
            initiator.post_send(work)
            while not (done := queue.poll(1)[1]):
                if armed:
                    channel.get_cq_event(queue)
                    queue.ack_events(1)
                else:
                    queue.req_notify()
                armed = not armed
            if done[0].status != verbs.IBV_WC_SUCCESS:
                sys.exit(f"A write failed with status {done[0].status}")
        rounds.append((time.monotonic_ns() - start) / operations)
    print(json.dumps({"rounds": rounds[1:], "arrived": target.read(size, 0) == source.read(size, 0)}))


main(dict(word.split("=") for word in sys.argv[1:]))
