import { portFrom } from '../../cm';
import { integer, located, MAX_DURATION, pick } from '../../support';
import {
  ANY_WORKER,
  choiceFrom,
  chooseTransport,
  DESTINATION_OPTIONS,
  dial,
  type Established,
  handshakeFrom,
  portFor,
  requireCm,
  requireRdma,
  type Ways,
} from '../../transport';
import type { ConnectOptions } from './connect-options';
import { resolverFrom } from './lookup';
import type { Settings } from './socket-options';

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
  requireCm(choice, pick(options, ['gid', 'serviceId', 'pkey']));
  const { host, localAddress, family } = options;
  const port = portFrom('port', options.port ?? 0);
  const { handshakeTimeout: timeout, windowBytes, typeOfService } = settings;
  const dialing = { search, timeout, handshake, windowBytes, typeOfService, affinity: ANY_WORKER, allowHalfOpen: true };
  const ways: Ways<Established> = {
    connect(transport, signal, progress) {
      const destination = pick({ ...options, port: portFor(transport, choice, options.port) }, DESTINATION_OPTIONS);
      return dial(transport, { ...dialing, choice, destination, signal, progress });
    },
    discard: ({ link }) => link.close(),
  };
  return async (signal) => {
    try {
      return await chooseTransport(choice, { host, port, localAddress, family }, ways, signal);
    } catch (error) {
      throw located(error, { address: host ?? options.gid ?? 'localhost', port });
    }
  };
}
