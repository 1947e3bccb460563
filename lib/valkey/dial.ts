import { connect } from '../cm';
import { pinBudget } from '../memory';
import { type RdmaError, withDeadline } from '../support';
import { handshakeOn, linkQueueOptions, until } from '../transport';
import { type Device, unsupportedError } from '../verbs';
import { refusalError, silenceError, withPortAdvice } from './failures';
import { RECEIVE_DEPTH } from './inbound';
import { ValkeyLink } from './link';
import type { Settings } from './options';
import { SEND_DEPTH } from './outbound';

/** Nothing has been sent yet, which matters on Soft-iWARP: dialling Valkey's TCP port there can crash the kernel. */
function requireImmediates(device: Device): void {
  if (device.transport !== 'iwarp') return device.support.require('writeWithImmediate');
  const message = `Valkey's RDMA protocol needs writes with immediate data, which ${device.name} lacks as an iWARP device. Use InfiniBand or RoCE, or connect to Valkey by TCP.`;
  throw unsupportedError('writeWithImmediate', message);
}

async function openLink({ destination, bufferBytes }: Settings, signal: AbortSignal): Promise<ValkeyLink> {
  // Each address that is tried gets its own.
  let link!: ValkeyLink;
  const connection = await connect({
    ...destination,
    ...linkQueueOptions(SEND_DEPTH, RECEIVE_DEPTH),
    signal,
    timeout: 0,
    async prepare({ queuePair, protectionDomain }) {
      requireImmediates(protectionDomain.device);
      link = await pinBudget.pinNeeded('A connection', 2 * bufferBytes, () => new ValkeyLink(queuePair, bufferBytes));
    },
  });
  link.start(connection);
  await handshakeOn(link, signal, () => until(link, () => link.hasServerBuffer));
  return link;
}

/** Resolves once the server has announced its buffer. */
export async function dial(settings: Settings, signal: AbortSignal): Promise<ValkeyLink> {
  const limit = { timeout: settings.handshakeTimeout, signal };
  try {
    return await withDeadline(limit, silenceError, (attempt) => openLink(settings, attempt));
  } catch (error) {
    const { code } = error as RdmaError;
    if (code === 'ECONNREFUSED') throw withPortAdvice(error as Error);
    throw code === 'ECONNRESET' ? refusalError(error) : error;
  }
}
