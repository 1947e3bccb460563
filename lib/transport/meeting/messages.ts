// What travels between the two sides of a meeting.
import { protocolChecks, RdmaError } from '../../support';
import {
  type EndpointGid,
  formatGid,
  GID_BYTES,
  GID_TYPES,
  MAX_ENDPOINT_GIDS,
  MAX_UINT24,
  parseGid,
} from '../../verbs';

const MAGIC = Buffer.from('RDVM', 'latin1');
const VERSION = 1;
export const HEADER_BYTES = 8;
export const SECRET_BYTES = 16;
export const MAX_CARDS = 32;
/** So many pairs are tried, and so a server takes so many Requests by TCP. */
export const MAX_PAIRS = 16;
/** With the secret before it, this fits in a request of iWARP's too. */
export const MAX_PRIVATE_DATA_BYTES = 196;
/** Only Cards is longer. */
export const MAX_CLIENT_BODY_BYTES = 1024;
export const MAX_SERVER_BODY_BYTES = 16_384;
const MAX_NAME_BYTES = 80;
const MTUS = [256, 512, 1024, 2048, 4096];

export const enum Type {
  Hello = 1,
  Cards,
  Request,
  Acceptance,
  Refusal,
  Goodbye,
  Stay,
  FirstIgnorable = 128,
}

/** A Refusal with this number is for the whole meeting. */
export const WHOLE_MEETING = 0;

export const { checkRange, protocolError } = protocolChecks('The peer broke the set-up protocol');

const KINDS = ['infiniband', 'roce', 'iwarp'] as const;

/** A usable port of a device. */
export interface Card {
  kind: (typeof KINDS)[number];
  /** The device's name, and if that has several ports, a colon and the port's number. */
  name: string;
  /** Whether it is on its process's NUMA node. */
  isNear: boolean;
  gigabits: number;
  lid: number;
  /** The best first. For iWARP they are its IP addresses. */
  gids: readonly EndpointGid[];
  /** For iWARP: where rdma_cm listens at those addresses. */
  listeningPort: number;
}

/** The server's answer to Hello. */
export interface Cards {
  secret: Buffer;
  /** Whether the client may stay on TCP. */
  mayStay: boolean;
  /** Whether other workers have the same port. */
  isShared: boolean;
  cards: Card[];
}

/** One side's queue pair. */
export interface Offer {
  queuePairNumber: number;
  sequenceNumber: number;
  lid: number;
  mtuBytes: number;
  responderDepth: number;
  gid: EndpointGid;
  privateData: Buffer;
}

export interface Request extends Offer {
  /** The place of the server's card in Cards, and of its GID there. */
  card: number;
  cardGid: number;
  trafficClass: number;
}

/** Reads the fields of a body in turn. */
export class Body {
  private at = 0;

  constructor(private readonly bytes: Buffer) {}

  take(length: number): Buffer {
    if (this.at + length > this.bytes.length) throw protocolError('it sent a message that is too short');
    this.at += length;
    return this.bytes.subarray(this.at - length, this.at);
  }

  number(length: 1 | 2 | 4): number {
    return this.take(length).readUIntBE(0, length);
  }

  /** A length of one byte, and so many bytes. */
  counted(what: string, limit: number): Buffer {
    return this.take(checkRange(what, this.number(1), 0, limit));
  }
}

function number(length: 1 | 2 | 4, value: number): Buffer {
  const bytes = Buffer.alloc(length);
  bytes.writeUIntBE(value, 0, length);
  return bytes;
}

const counted = (bytes: Buffer): Buffer[] => [number(1, bytes.length), bytes];

function message(type: Type, ...fields: Buffer[]): Buffer {
  const body = Buffer.concat(fields);
  return Buffer.concat([MAGIC, Buffer.from([VERSION, type]), number(2, body.length), body]);
}

/** Whether the bytes start as a message does, however few they are. */
export function mayBeMeetingMessage(bytes: Buffer): boolean {
  return MAGIC.subarray(0, bytes.length).equals(bytes.subarray(0, MAGIC.length));
}

const isMeetingMessage = (bytes: Buffer): boolean => bytes.length >= HEADER_BYTES && mayBeMeetingMessage(bytes);

export const isMeetingRefusal = (bytes: Buffer): boolean => isMeetingMessage(bytes) && bytes[5] === Type.Refusal;

/** The length of the message that starts with these bytes. A Refusal has one form in every version. */
export function lengthOfMessage(header: Buffer, maxBodyBytes: number): number {
  if (!isMeetingMessage(header)) throw protocolError('it sent something other than a message');
  if (header[4] !== VERSION && header[5] !== Type.Refusal)
    throw protocolError(`it speaks version ${header[4]}, and this side version ${VERSION}`);
  return HEADER_BYTES + checkRange('message length', header.readUInt16BE(6), 0, maxBodyBytes);
}

export function decodeMessage(bytes: Buffer): { type: Type; body: Body } {
  checkRange('message length', lengthOfMessage(bytes, MAX_SERVER_BODY_BYTES), bytes.length, bytes.length);
  return { type: bytes[5], body: new Body(bytes.subarray(HEADER_BYTES)) };
}

const encodeGid = ({ type, gid }: EndpointGid): Buffer[] => [number(1, GID_TYPES.indexOf(type)), parseGid('gid', gid)];

function decodeGid(body: Body): EndpointGid {
  const type = GID_TYPES[checkRange('type of GID', body.number(1), 0, GID_TYPES.length - 1)];
  return { type, gid: formatGid(body.take(GID_BYTES)) };
}

function encodeCard({ kind, isNear, gigabits, lid, listeningPort, name, gids }: Card): Buffer[] {
  const numbers = [gigabits, lid, listeningPort].map((value) => number(2, value));
  const head = [Buffer.from([KINDS.indexOf(kind), Number(isNear)]), ...numbers];
  const nameBytes = Buffer.from(name).subarray(0, MAX_NAME_BYTES);
  return [...head, ...counted(nameBytes), number(1, gids.length), ...gids.flatMap(encodeGid)];
}

function decodeCard(body: Body): Card {
  return {
    kind: KINDS[checkRange('kind of card', body.number(1), 0, KINDS.length - 1)],
    isNear: (body.number(1) & 1) !== 0,
    gigabits: body.number(2),
    lid: body.number(2),
    listeningPort: body.number(2),
    // It goes into messages, so it must not be able to forge a line of a log.
    name: body
      .counted('name length', MAX_NAME_BYTES)
      .toString('latin1')
      .replace(/[^!-~]/g, '?'),
    gids: Array.from({ length: checkRange('count of GIDs', body.number(1), 1, MAX_ENDPOINT_GIDS) }, () =>
      decodeGid(body),
    ),
  };
}

function encodeOffer(offer: Offer): Buffer[] {
  return [
    number(4, offer.queuePairNumber),
    number(4, offer.sequenceNumber),
    number(2, offer.lid),
    Buffer.from([MTUS.indexOf(offer.mtuBytes) + 1, offer.responderDepth]),
    ...encodeGid(offer.gid),
    ...counted(offer.privateData),
  ];
}

export function decodeOffer(body: Body): Offer {
  return {
    // The first two queue pairs of every port are its manager's, and the last number is multicast's.
    queuePairNumber: checkRange('queue pair number', body.number(4), 2, MAX_UINT24 - 1),
    sequenceNumber: checkRange('sequence number', body.number(4), 0, MAX_UINT24),
    lid: checkRange('LID', body.number(2), 0, 0xbfff),
    mtuBytes: MTUS[checkRange('MTU', body.number(1), 1, MTUS.length) - 1],
    responderDepth: checkRange('responder depth', body.number(1), 1, 255),
    gid: decodeGid(body),
    privateData: decodePrivateData(body),
  };
}

export const decodePrivateData = (body: Body): Buffer => body.counted('private data length', MAX_PRIVATE_DATA_BYTES);

export function decodeCards(body: Body): Cards {
  const secret = body.take(SECRET_BYTES);
  const flags = body.number(1);
  const length = checkRange('count of cards', body.number(1), 0, MAX_CARDS);
  const cards = Array.from({ length }, () => decodeCard(body));
  return { secret, mayStay: (flags & 1) !== 0, isShared: (flags & 2) !== 0, cards };
}

export function decodeRequest(body: Body): Request {
  return { card: body.number(1), cardGid: body.number(1), trafficClass: body.number(1), ...decodeOffer(body) };
}

/** The messages from Request to Goodbye start with the number of their queue pair in the meeting. */
export const encode = {
  hello: (secret: Buffer): Buffer => message(Type.Hello, secret),
  cards({ secret, mayStay, isShared, cards }: Cards): Buffer {
    const flags = Number(mayStay) | (Number(isShared) << 1);
    return message(Type.Cards, secret, Buffer.from([flags, cards.length]), ...cards.flatMap(encodeCard));
  },
  request(id: number, request: Request): Buffer {
    const where = Buffer.from([request.card, request.cardGid, request.trafficClass]);
    return message(Type.Request, number(4, id), where, ...encodeOffer(request));
  },
  acceptance: (id: number, offer: Offer): Buffer => message(Type.Acceptance, number(4, id), ...encodeOffer(offer)),
  refusal: (id: number, privateData: Buffer): Buffer => message(Type.Refusal, number(4, id), ...counted(privateData)),
  goodbye: (id: number): Buffer => message(Type.Goodbye, number(4, id)),
  stay: (): Buffer => message(Type.Stay),
};

/** The two sides differ in `setup`. */
export function setupError(problem: string): RdmaError {
  return new RdmaError('ERR_RDMA_PROTOCOL', `${problem} Give the client and the server the same setup.`, {
    reason: 'setup',
  });
}

export function foreignServerError(): RdmaError {
  return setupError("This client has setup: 'tcp', but the server does not answer as one with that does.");
}
