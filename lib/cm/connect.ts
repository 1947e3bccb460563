import { addon } from '../binding';
import { knownOptions } from '../support';
import { Attempt } from './attempt';
import { Connection } from './connection';
import { deviceFor } from './devices';
import { connectError } from './failures';
import { EventType } from './identifier';
import { checkPrivateData, privateDataFrom, privateDataLimits } from './private-data';
import { DESTINATION_OPTIONS, type DestinationOptions, resolveRoute } from './resolve';
import { CONNECTION_OPTIONS, type ConnectionOptions, Setup } from './setup';

/** Options of `connect`. */
export interface ConnectOptions extends DestinationOptions, ConnectionOptions {}

/**
 * Connects to a listener. Nobody listening is `ECONNREFUSED`, a refusal is `ERR_RDMA_REJECTED`, and silence is
 * `ETIMEDOUT`, on every transport.
 */
export async function connect(options: ConnectOptions): Promise<Connection> {
  const attempt = new Attempt(knownOptions(options, [...DESTINATION_OPTIONS, ...CONNECTION_OPTIONS]));
  const { privateData } = options;
  const fixedData = privateDataFrom(typeof privateData === 'function' ? undefined : privateData);

  return attempt.run(`Connecting to ${options.gid ?? options.host ?? 'localhost'}`, async () => {
    const { identifier, destination } = await resolveRoute(attempt, options, false);
    const device = deviceFor(identifier.query().device as string);
    const limits = privateDataLimits(device, { addressing: destination.family === 'IB' ? 'infiniband' : 'ip' });
    checkPrivateData(fixedData, limits, 'connect');

    const setup = new Setup(identifier, device, options);
    attempt.onFailure((reason) => setup.close(reason));
    setup.initialize();
    await attempt.wait(setup.prepare());
    const data = typeof privateData === 'function' ? privateDataFrom(privateData()) : fixedData;
    setup.commit();
    addon().connect(identifier.handle, setup.parameters, checkPrivateData(data, limits, 'connect'));

    const answer = await attempt.wait(identifier.next());
    if (answer.type === EventType.Response) {
      setup.activate(false);
      addon().establish(identifier.handle);
    } else if (answer.type !== EventType.Established) {
      throw connectError(answer, destination);
    }
    return new Connection(identifier, setup, answer.privateData);
  });
}
