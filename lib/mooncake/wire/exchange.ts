// One request and one answer on each connection.
import { once } from 'node:events';
import { connect, type Socket } from 'node:net';
import {
  ignore,
  located,
  protocolChecks,
  socketError,
  text,
  type TimeLimit,
  typeError,
  withDeadline,
} from '../../support';

export const { checkRange, protocolError } = protocolChecks("The peer broke Mooncake's protocol");

export const KINDS = ['connect', 'descriptor', 'notify', 'probe'] as const;
export type Kind = (typeof KINDS)[number];

const LENGTH_BYTES = 8;
/** What Mooncake takes by default, and so the most that this side sends. */
export const MAX_SENT_BYTES = 2 ** 20;
const MAX_TAKEN_BYTES = 4 * 2 ** 20;

export type Fields = Record<string, unknown>;

export interface Message {
  kind: Kind;
  fields: Fields;
}

export interface Place {
  host: string;
  port: number;
}

/** Reads an engine's name, as people write it. */
export function placeFrom(what: string, name: unknown): Place {
  const [, host, port] = /^\[?([^\s[\]@]+?)\]?\s*:\s*(\d{1,5})$/.exec(text(what, name)) ?? [];
  if (host === undefined || Number(port) < 1 || Number(port) > 0xffff) throw typeError(what, "like 'host:port'", name);
  return { host, port: Number(port) };
}

export const nameOf = ({ host, port }: Place): string => (host.includes(':') ? `[${host}]:${port}` : `${host}:${port}`);

export function encodeMessage(kind: Kind, json: string): Buffer {
  const body = Buffer.from(json);
  const header = Buffer.alloc(LENGTH_BYTES + 1, KINDS.indexOf(kind));
  header.writeBigUInt64LE(BigInt(body.length + 1));
  return Buffer.concat([header, body]);
}

/** An integer that a number might round comes as its digits. */
function parseExactly(json: string): unknown {
  const value: unknown = JSON.parse(json);
  if (!/\d{16}/.test(json)) return value;
  // The text is valid, so each string ends, and a search that starts outside one finds each token once.
  const quote = (token: string): string => (/^\d{16,}$/.test(token) ? `"${token}"` : token);
  return JSON.parse(json.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g, quote));
}

export function fieldsOf(what: string, value: unknown): Fields {
  if (typeof value === 'object' && value !== null && !Array.isArray(value)) return value as Fields;
  throw protocolError(`its ${what} is not an object`);
}

/** Takes what follows the length. */
export function decodeMessage(bytes: Buffer): Message {
  const kind = KINDS[checkRange('type of message', bytes[0], 0, KINDS.length - 1)];
  let value;
  try {
    value = parseExactly(bytes.toString('utf8', 1));
  } catch {
    throw protocolError('its message is not JSON');
  }
  // An older engine writes null for a message to which it has given no field.
  return { kind, fields: fieldsOf('message', value ?? {}) };
}

/** It gives nothing if the peer leaves without a byte. It holds only what has arrived, whatever length is announced. */
export async function readMessage(socket: Socket): Promise<Message | undefined> {
  const chunks: Buffer[] = [];
  let received = 0;
  let end = Infinity;
  for await (const chunk of socket.iterator({ destroyOnReturn: false }) as AsyncIterable<Buffer>) {
    chunks.push(chunk);
    received += chunk.length;
    if (end === Infinity && received >= LENGTH_BYTES) {
      const length = Number(Buffer.concat(chunks, LENGTH_BYTES).readBigUInt64LE());
      end = LENGTH_BYTES + checkRange('message length', length, 1, MAX_TAKEN_BYTES);
    }
    if (received >= end) return decodeMessage(Buffer.concat(chunks).subarray(LENGTH_BYTES, end));
  }
  if (received > 0) throw socketError('ECONNRESET', 'The peer closed the connection in the middle of a message.');
  return undefined;
}

/** Mooncake serves nobody else until this side has closed, so it does that at once. */
export async function ask(
  place: Place,
  kind: Kind,
  request: Fields,
  limit: TimeLimit,
  onReached: (address: string) => void = ignore,
): Promise<Fields> {
  const name = nameOf(place);
  const exchange = async (signal: AbortSignal): Promise<Fields> => {
    const socket = connect({ ...place, noDelay: true, signal }).on('error', ignore);
    try {
      await once(socket, 'connect');
      onReached(socket.remoteAddress as string);
      socket.write(encodeMessage(kind, JSON.stringify(request)));
      const answer = await readMessage(socket);
      if (answer === undefined) {
        const advice = 'It has refused this caller, or is not an engine with P2PHANDSHAKE.';
        throw socketError('ECONNRESET', `${name} closed the connection without an answer. ${advice}`);
      }
      if (answer.kind !== kind) throw protocolError(`it answered a ${kind} with a ${answer.kind}`);
      return answer.fields;
    } finally {
      socket.destroy();
    }
  };
  try {
    return await withDeadline(limit, `Asking ${name}`, exchange);
  } catch (error) {
    throw located(error, { address: place.host, port: place.port });
  }
}
