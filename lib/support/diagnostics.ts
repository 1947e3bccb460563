// docs/services.md lists the messages. Ask `hasSubscribers` before making one on a busy path.
import { channel } from 'node:diagnostics_channel';

export const diagnostics = {
  connect: channel('rdma-verbs:net:connect'),
  close: channel('rdma-verbs:net:close'),
  fallback: channel('rdma-verbs:fallback'),
  peerConnect: channel('rdma-verbs:rpc:connect'),
  peerClose: channel('rdma-verbs:rpc:close'),
  call: channel('rdma-verbs:rpc:call'),
};
