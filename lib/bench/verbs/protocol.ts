import { RdmaError } from '../../support';
import { MAX_DEPTH } from '../common';

// A client opens one connection that asks for nothing, and then one for each queue pair. For each of those the server
// grants a region, which it also receives into. After every half window of messages it sends an empty one back, since
// iWARP ends a connection on which a send finds no receive.
//
// For the layers above the verbs, a connection asks for no bytes at a depth of 1. The answer has 2 bytes: the port of a
// server of rpc, which steers those measurements for as long as the connection lasts.

export const MAX_SIZE = 2 ** 30;
export const MAX_QUEUE_PAIRS = 1024;
/** How many of the server's empty messages can be under way, with room to spare. */
export const CREDIT_DEPTH = 4;

const MAGIC = Buffer.from('rvb1');
const REQUEST_BYTES = 12;

/** What a connection asks of the server. */
export interface Request {
  size: number;
  depth: number;
}

/** How many receives the server keeps posted. */
export function windowFor(depth: number): number {
  return Math.max(4 * depth, 128);
}

export function encodeRequest({ size, depth }: Request): Buffer {
  const bytes = Buffer.alloc(REQUEST_BYTES);
  MAGIC.copy(bytes);
  bytes.writeUInt32BE(size, 4);
  bytes.writeUInt32BE(depth, 8);
  return bytes;
}

/** Its complaints are short, to fit in a rejection. */
export function decodeRequest(bytes: Buffer): Request {
  if (bytes.length < REQUEST_BYTES || !MAGIC.equals(bytes.subarray(0, MAGIC.length))) {
    throw new RdmaError('ERR_RDMA_PROTOCOL', 'The client is not this version of rdma-verbs bench.');
  }
  const request = { size: bytes.readUInt32BE(4), depth: bytes.readUInt32BE(8) };
  if (request.size <= MAX_SIZE && request.depth <= MAX_DEPTH) return request;
  throw new RdmaError('ERR_RDMA_PROTOCOL', `The size may be at most ${MAX_SIZE}, and the depth ${MAX_DEPTH}.`);
}
