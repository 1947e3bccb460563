import { portFrom } from '../../cm';
import { integer, located, MAX_DURATION } from '../../support';
import { DESTINATION_OPTIONS, dial, type Established, handshakeFrom, NOTHING, pick, type Settings } from '../handshake';
import { TcpLink } from '../link';
import { ANY_WORKER } from '../protocol';
import { choiceFrom, dialBy, dialTcp, requireRdma, type Ways } from '../transport';
import type { ConnectOptions } from './connect-options';
import { resolverFrom } from './lookup';

/** `node:net` raises a shorter one to this. */
const MIN_ATTEMPT_TIMEOUT = 10;

function attemptTimeoutFrom({ autoSelectFamilyAttemptTimeout: given }: ConnectOptions): number | undefined {
  if (given === undefined) return undefined;
  return Math.max(integer('autoSelectFamilyAttemptTimeout', given, 1, MAX_DURATION), MIN_ATTEMPT_TIMEOUT);
}

/** Checks the options, and gives the function that connects with them. */
export function dialerFrom(options: ConnectOptions, settings: Settings): (signal: AbortSignal) => Promise<Established> {
  const choice = choiceFrom(options);
  const search = { resolver: resolverFrom(options), attemptTimeout: attemptTimeoutFrom(options) };
  const handshake = handshakeFrom(options.handshake);
  requireRdma(choice.transport, pick(options, ['handshake', 'gid', 'serviceId', 'pkey']));
  const { host, localAddress, family } = options;
  const port = portFrom('port', options.port ?? 0);
  const destination = pick({ ...options, port: choice.rdmaPort ?? options.port }, DESTINATION_OPTIONS);

  const ways: Ways<Established> = {
    rdma: (signal, progress) =>
      dial({ destination, settings, handshake, signal, search, progress, affinity: ANY_WORKER }),
    async tcp(signal) {
      const dialing = { ...search, timeout: settings.handshakeTimeout, signal, allowHalfOpen: true };
      const socket = await dialTcp({ ...destination, port }, dialing);
      return { link: new TcpLink(socket), peerHandshake: NOTHING, channelHeader: NOTHING };
    },
    discard: ({ link }) => link.close(),
  };
  return (signal) =>
    dialBy(choice, { host, port, localAddress, family }, ways, signal).catch((error: Error) =>
      Promise.reject(located(error, { address: host ?? options.gid ?? 'localhost', port })),
    );
}
