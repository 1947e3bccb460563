import { AsyncResource } from 'node:async_hooks';
import { createHash, randomUUID } from 'node:crypto';
import { EventEmitter } from 'node:events';
import type { DestinationOptions } from '../../cm';
import {
  clampedDuration,
  inspectAs,
  integer,
  knownOptions,
  optionalSignal,
  pick,
  rangeError,
  text,
} from '../../support';
import {
  choiceFrom,
  DESTINATION_OPTIONS,
  dial,
  type Established,
  type Handshake,
  handshakeFrom,
  requireRdma,
} from '../../transport';
import { settingsFrom, Socket, SOCKET_OPTIONS, type SocketOptions } from '../socket';
import { decodeStamp, encodeChannelRequest, MAX_CHANNELS, MAX_GROUP_ID_BYTES } from './channel-header';
import { Coordinator, type GroupPlan } from './coordinator';

/** What can differ between the channels of a group. */
export type ChannelOptions = Pick<SocketOptions, 'typeOfService' | 'windowBytes'>;

/** Options of `connectGroup`. */
export interface GroupOptions extends Omit<SocketOptions, 'handshakeTimeout'>, Omit<DestinationOptions, 'localPort'> {
  /** How many channels, 1 to 64, or the options of each. */
  channels: number | readonly ChannelOptions[];
  /** Names the group on both sides, in up to 255 bytes. A new group replaces one of its ID. The default is random. */
  id?: string;
  /** What the peer's server gets as `peerHandshake`, on every channel. */
  handshake?: Handshake;
  /** Milliseconds until opening fails with `ETIMEDOUT`. The default is 30 seconds. */
  timeout?: number;
  /** Plain TCP cannot carry a group. */
  transport?: 'rdma';
  /** Gives up opening. */
  signal?: AbortSignal;
}

/** The events of a {@link ChannelGroup}. */
export interface ChannelGroupEvents {
  /** Every channel has closed. There is an error if one failed, which takes the others with it. */
  close: [error: Error | undefined];
}

/** Several sockets to one peer, numbered alike on both sides. */
export class ChannelGroup extends EventEmitter<ChannelGroupEvents> {
  /** The name that both sides know it by. */
  readonly id: string;
  /** The sockets, by channel ID. */
  readonly channels: readonly Socket[];

  static {
    inspectAs(this, ({ id, channels, closed }: ChannelGroup) => {
      const { remoteAddress, remotePort } = channels[0];
      return { id, channels: channels.length, remoteAddress, remotePort, closed };
    });
  }

  private constructor(id: string, channels: Socket[]) {
    super();
    this.id = id;
    this.channels = Object.freeze(channels);
    let open = channels.length;
    let failure: Error | undefined;
    // Bound, so that the event does not take the context of whichever channel closes last.
    const emitClose = AsyncResource.bind(() => this.emit('close', failure));
    for (const channel of channels) {
      channel.on('error', (error) => {
        failure ??= error;
        for (const other of channels) other.resetWith(error);
      });
      channel.once('close', () => --open === 0 && emitClose());
    }
  }

  /** @internal */
  static of(id: string, members: Established[], options: SocketOptions, side: 'client' | 'server'): ChannelGroup {
    return new ChannelGroup(
      id,
      members.map((member) => new Socket(options).adopt(member, side)),
    );
  }

  /** Whether every channel has been closed. */
  get closed(): boolean {
    return this.channels.every((channel) => channel.destroyed);
  }

  /** Destroys every channel. Closing again does nothing. */
  close(): void {
    for (const channel of this.channels) channel.destroy();
  }

  /** The same as `close`, for `using`. */
  [Symbol.dispose](): void {
    this.close();
  }
}

const NOT_FOR_GROUPS = ['handshakeTimeout', 'localPort'];
const GROUP_OPTIONS = [
  ...SOCKET_OPTIONS,
  ...DESTINATION_OPTIONS,
  'channels',
  'id',
  'handshake',
  'timeout',
  'transport',
  'signal',
].filter((name) => !NOT_FOR_GROUPS.includes(name));

/** Checks the options, and says how to dial with them. `defaults` are a server's. */
export function planFrom(given: GroupOptions, defaults?: SocketOptions): GroupPlan<Established, ChannelGroup> {
  const options = knownOptions(given, GROUP_OPTIONS);
  requireRdma(choiceFrom(options).transport, { 'a group': true });
  const { channels } = options;
  const id = Buffer.from(text('id', options.id ?? randomUUID()));
  if (id.length > MAX_GROUP_ID_BYTES) throw rangeError('id', `at most ${MAX_GROUP_ID_BYTES} bytes long`, options.id);
  const list = Array.isArray(channels) ? (channels as ChannelOptions[]) : undefined;
  const count = integer('the number of channels', list?.length ?? channels, 1, MAX_CHANNELS);
  const timeout = clampedDuration('timeout', options.timeout ?? 0) || 30_000;
  const shared = { ...defaults, ...pick(options as SocketOptions, SOCKET_OPTIONS), handshakeTimeout: timeout };
  const settings = Array.from({ length: count }, (_, channel) =>
    settingsFrom({ ...shared, ...(list && knownOptions(list[channel], ['typeOfService', 'windowBytes'])) }),
  );
  const handshake = handshakeFrom(options.handshake);
  const destination = pick(options as DestinationOptions, DESTINATION_OPTIONS);
  // By its ID, so that a restarted peer finds the worker that has its old group.
  const affinity = createHash('sha256').update(id).digest().readUInt32BE() || 1;
  return {
    id: id.toString(),
    count,
    timeout,
    signal: optionalSignal(options.signal),
    waitsForListener: defaults !== undefined,
    async dial(request, signal) {
      const channelHeader = encodeChannelRequest(request);
      const { windowBytes, typeOfService } = settings[request.channel];
      const dialing = { destination, timeout, signal, handshake, channelHeader, windowBytes, typeOfService, affinity };
      const channel = await dial('rdma', dialing);
      try {
        return { channel, stamp: decodeStamp(channel.channelHeader) };
      } catch (error) {
        channel.link.abort(error as Error);
        throw error;
      }
    },
    // Between equals it can be the peer's request that completes the group, but the channels are this caller's.
    build: AsyncResource.bind((members: Established[]) => ChannelGroup.of(id.toString(), members, shared, 'client')),
  };
}

/** Opens several sockets to a server in one call. The server gets them together, in its `group` event. */
export async function connectGroup(options: GroupOptions): Promise<ChannelGroup> {
  const plan = planFrom(options);
  return new Coordinator<Established, ChannelGroup>((_, members) => plan.build(members)).open(plan);
}
