"""A party to Mooncake's protocol on pyverbs, which shares no code with the library.

Its argument is JSON: `host`, `device`, `count` (its queue pairs), and `old` to act as engines did before May 2026, which
send no GID and call back for a descriptor. It prints its name and address, and then a line for each line of JSON that it
reads: {"do": "hash" | "fill" | "notifications"}, or {"do": "write" | "read", "name", "address", "length"}.
"""

import hashlib
import json
import os
import socket
import struct
import sys
import threading
import time

import pyverbs.enums as verbs
from pyverbs.addr import GID, AHAttr, GlobalRoute
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr
from pyverbs.wr import SGE, SendWR

CONNECT, DESCRIPTOR, NOTIFY = 0, 1, 2
IPV4_GID_INDEX = 1
LENGTH = 1 << 20
RIGHTS = verbs.IBV_ACCESS_LOCAL_WRITE | verbs.IBV_ACCESS_REMOTE_WRITE | verbs.IBV_ACCESS_REMOTE_READ

settings = json.loads(sys.argv[1])
context = Context(name=settings["device"])
domain = PD(context)
completions = CQ(context, 256)
memory = MR(domain, LENGTH, RIGHTS)
listener = socket.create_server((settings["host"], 0))
name = "%s:%d" % listener.getsockname()
own_path = f"{name}@{settings['device']}"
own_gid = bytes.fromhex(context.query_gid(1, IPV4_GID_INDEX).gid.replace(":", "")).hex(":")
# As in Mooncake, one set of queue pairs serves a path in both directions.
connections = {}
notifications = []


def send(connection, kind, fields):
    body = bytes([kind]) + json.dumps(fields, sort_keys=True).encode() + b"\n"
    connection.sendall(struct.pack("<Q", len(body)) + body)


def receive(connection):
    stream = connection.makefile("rb")
    body = stream.read(struct.unpack("<Q", stream.read(8))[0])
    return body[0], json.loads(body[1:])


def ask(engine, kind, fields):
    host, port = engine.rsplit(":", 1)
    with socket.create_connection((host, int(port))) as connection:
        send(connection, kind, fields)
        return receive(connection)[1]


def describe():
    buffer = {"name": "cpu:0", "addr": memory.buf, "length": LENGTH, "rkey": [memory.rkey], "lkey": [memory.lkey]}
    device = {"name": settings["device"], "lid": 0, "gid": own_gid}
    matrix = {"cpu:0": [[], [settings["device"]]]}
    return {"name": name, "protocol": "rdma", "devices": [device], "buffers": [buffer], "priority_matrix": matrix}


def create_queue_pairs():
    creation = QPInitAttr(qp_type=verbs.IBV_QPT_RC, scq=completions, rcq=completions, cap=QPCap(16, 1, 1, 1, 0))
    return [QP(domain, creation) for _ in range(settings["count"])]


def handshake_for(path, queue_pairs):
    fields = {"local_nic_path": own_path, "peer_nic_path": path, "qp_num": [each.qp_num for each in queue_pairs]}
    fields["reply_msg"] = ""
    return fields if settings["old"] else {**fields, "local_gid": own_gid, "local_lid": 0, "ready_ack": False}


def connect(queue_pairs, handshake):
    engine, device = handshake["local_nic_path"].split("@")
    if settings["old"]:
        gid = next(each["gid"] for each in ask(engine, DESCRIPTOR, describe())["devices"] if each["name"] == device)
    else:
        gid = handshake["local_gid"]
    route = GlobalRoute(dgid=GID(bytes.fromhex(gid.replace(":", "")).hex(":", 2)), sgid_index=IPV4_GID_INDEX)
    for queue_pair, number in zip(queue_pairs, handshake["qp_num"], strict=True):
        attributes = QPAttr()
        attributes.ah_attr = AHAttr(gr=route, is_global=1, port_num=1)
        attributes.dest_qp_num = number
        attributes.path_mtu = context.query_port(1).active_mtu
        attributes.qp_access_flags = RIGHTS
        attributes.max_rd_atomic = attributes.max_dest_rd_atomic = 16
        attributes.timeout = 17
        attributes.retry_cnt = attributes.rnr_retry = 7
        queue_pair.to_rts(attributes)
    connections[handshake["local_nic_path"]] = queue_pairs


def accept(request):
    queue_pairs = create_queue_pairs()
    answer = handshake_for(request["local_nic_path"], queue_pairs)
    if request["peer_nic_path"] != own_path:
        return {**answer, "qp_num": [], "reply_msg": "That is not my path"}
    if len(request["qp_num"]) != len(queue_pairs):
        return None if settings["old"] else {**answer, "reply_msg": "That is not my count"}
    connect(queue_pairs, request)
    return answer


def serve():
    """It takes one caller at a time, and waits for each to close."""
    while True:
        with listener.accept()[0] as connection:
            kind, request = receive(connection)
            if kind == NOTIFY:
                notifications.append(request)
            answer = accept(request) if kind == CONNECT else describe() if kind == DESCRIPTOR else {}
            send(connection, kind, answer)
            connection.recv(1)


def transfer(command):
    descriptor = ask(command["name"], DESCRIPTOR, describe())
    path = f"{descriptor['name']}@{descriptor['devices'][0]['name']}"
    if path not in connections:
        queue_pairs = create_queue_pairs()
        connect(queue_pairs, ask(command["name"], CONNECT, handshake_for(path, queue_pairs)))
    address = int(command["address"])
    known = [each for each in descriptor["buffers"] if 0 <= address - each["addr"] < each["length"]]
    key = known[0]["rkey"][0] if known else command["key"]
    opcode = verbs.IBV_WR_RDMA_WRITE if command["do"] == "write" else verbs.IBV_WR_RDMA_READ
    work = SendWR(opcode=opcode, num_sge=1, sg=[SGE(memory.buf, command["length"], memory.lkey)])
    work.set_wr_rdma(key, address)
    connections[path][-1].post_send(work)
    while not (done := completions.poll(1)[1]):
        time.sleep(0.01)
    if done[0].status != verbs.IBV_WC_SUCCESS:
        del connections[path]
        return {"status": "failed", "key": key}
    ask(command["name"], NOTIFY, {"name": "peer", "notify_msg": f"{command['do']} {command['length']}"})
    return {"status": "done", "key": key}


def carry_out(command):
    if command["do"] == "fill":
        memory.write(os.urandom(LENGTH), LENGTH)
    if command["do"] in ("fill", "hash"):
        return hashlib.sha256(memory.read(command["length"], command.get("offset", 0))).hexdigest()
    return notifications if command["do"] == "notifications" else transfer(command)


threading.Thread(target=serve, daemon=True).start()
print(json.dumps({"name": name, "address": str(memory.buf)}), flush=True)
for line in sys.stdin:
    print(json.dumps(carry_out(json.loads(line))), flush=True)
