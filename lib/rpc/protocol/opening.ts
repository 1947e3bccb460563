// What each side says first on a link or a lane.
import { checkRange, protocolError } from './failures';
import { Limit } from './frames';

export const MAGIC = Buffer.from('RDVR', 'latin1');
const VERSION = 2;
/** Up to the two lengths: the same in every version. */
export const PREFIX_BYTES = 12;
const HEADER_BYTES = 48;
const MAX_HEADER_BYTES = 1024;
const MAX_BODY_BYTES = 65_536;
export const SECRET_BYTES = 16;

export const enum Kind {
  Open = 1,
  Join,
  Lane,
  Welcome,
  Refusal,
  /** With RDMA only the client posts on a Lane, and only the server on one of these. */
  ServerLane,
}

export const enum Refusal {
  Application = 1,
  Protocol,
  Unavailable,
}

/** A reader ignores the bits that it does not know. */
export const enum Feature {
  HasMethods = 1,
  Float16 = 2,
  /** Only in a Welcome: the server asks for lanes before any lease needs them. */
  WantsLanes = 4,
}

/** Older releases of Node have no Float16Array. */
export const OWN_VALUE_FEATURES = 'Float16Array' in globalThis ? Feature.Float16 : 0;

/** What a side takes from the other. */
export interface Allowance {
  maxCalls: number;
  maxMessageBytes: number;
  features: number;
}

export interface Opening extends Allowance {
  kind: Kind;
  /** In hexadecimal. */
  secret: string;
  rail: number;
  rails: number;
  subject: number;
  body: Buffer;
}

export function encodeOpening(kind: Kind, allowance: Allowance, fields: Partial<Opening>): Buffer {
  const { secret = '', rail = 0, rails = 1, subject = 0, body = Buffer.alloc(0) } = fields;
  const header = Buffer.alloc(HEADER_BYTES);
  header.set([...MAGIC, VERSION, kind]);
  header.writeUInt16BE(HEADER_BYTES, 6);
  header.writeUInt32BE(body.length, 8);
  header.write(secret, 12, SECRET_BYTES, 'hex');
  header.writeUInt16BE(rail, 28);
  header.writeUInt16BE(rails, 30);
  header.writeUInt32BE(subject, 32);
  header.writeUInt32BE(allowance.maxCalls, 36);
  header.writeUInt32BE(allowance.maxMessageBytes, 40);
  header.writeUInt32BE(allowance.features, 44);
  return Buffer.concat([header, body]);
}

export function hasMagic(bytes: Buffer): boolean {
  return MAGIC.equals(bytes.subarray(0, MAGIC.length));
}

/** The length of the opening that starts with these bytes. */
export function lengthOfOpening(prefix: Buffer): number {
  if (prefix.length < PREFIX_BYTES || !hasMagic(prefix)) throw protocolError('it speaks another protocol');
  if (prefix[4] !== VERSION) throw protocolError(`it speaks version ${prefix[4]}, and this side version ${VERSION}`);
  const header = checkRange('header length', prefix.readUInt16BE(6), HEADER_BYTES, MAX_HEADER_BYTES);
  return header + checkRange('handshake length', prefix.readUInt32BE(8), 0, MAX_BODY_BYTES);
}

/** It ignores the padding of private data. */
export function decodeOpening(bytes: Buffer): Opening {
  const length = checkRange('opening length', lengthOfOpening(bytes), 0, bytes.length);
  const rails = checkRange('count of rails', bytes.readUInt16BE(30), 1, Limit.Rails);
  return {
    kind: checkRange('kind of opening', bytes[5], Kind.Open, Kind.ServerLane),
    secret: bytes.toString('hex', 12, 12 + SECRET_BYTES),
    rail: checkRange('rail', bytes.readUInt16BE(28), 0, rails - 1),
    rails,
    subject: bytes.readUInt32BE(32),
    maxCalls: checkRange('maxCalls', bytes.readUInt32BE(36), 1, Limit.Calls),
    maxMessageBytes: checkRange('maxMessageBytes', bytes.readUInt32BE(40), Limit.LeastMessageBytes, Limit.MessageBytes),
    features: bytes.readUInt32BE(44),
    body: bytes.subarray(bytes.readUInt16BE(6), length),
  };
}
