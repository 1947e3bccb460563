import { addon } from '../binding';
import { knownOptions, onAbort, type RdmaError } from '../support';
import { nameOf } from './addressing';
import { Attempt } from './attempt';
import { Connection } from './connection';
import { deviceFor } from './devices';
import { callError, unlessFinal } from './failures';
import { EventType } from './identifier';
import { checkPrivateData, privateDataFrom, privateDataLimits } from './private-data';
import { DESTINATION_OPTIONS, type DestinationOptions, type Handshake, type Search, tryEachAddress } from './resolve';
import { CONNECTION_OPTIONS, type ConnectionOptions, Setup } from './setup';

/** Options of `connect`. */
export interface ConnectOptions extends DestinationOptions, ConnectionOptions {}

/**
 * Connects to a listener. Nobody listening is `ECONNREFUSED`, a refusal is `ERR_RDMA_REJECTED`, and silence is
 * `ETIMEDOUT`, on every transport.
 */
export function connect(options: ConnectOptions): Promise<Connection> {
  return connectThrough({}, options);
}

/** Once `unref` has fired, the attempt no longer keeps the process alive. */
export async function connectThrough(
  { unref, ...search }: Search & { unref?: AbortSignal },
  options: ConnectOptions,
): Promise<Connection> {
  options = knownOptions(options, [...DESTINATION_OPTIONS, ...CONNECTION_OPTIONS]);
  const attempt = new Attempt(options);
  const { privateData } = options;
  const fixedData = privateDataFrom(typeof privateData === 'function' ? undefined : privateData);

  const handshake: Handshake<Connection> = async (identifier, destination) => {
    const { deviceKey, port } = identifier.query();
    const device = deviceFor(deviceKey as string);
    const limits = privateDataLimits(device, { addressing: destination.family === 'IB' ? 'infiniband' : 'ip' });
    let setup: Setup;
    try {
      checkPrivateData(fixedData, limits, 'connect');
      setup = new Setup(identifier, device, port, options);
    } catch (error) {
      // The options may suit the device that another address goes through.
      return error as Error;
    }
    attempt.onFailure((reason) => setup.close(reason));
    attempt.dependOn(setup.queuePair);
    const calling = (call: () => void): void => {
      try {
        call();
      } catch (error) {
        throw callError(error as RdmaError, destination);
      }
    };

    calling(() => setup.initialize());
    await attempt.wait(setup.prepare(options));
    const data = typeof privateData === 'function' ? privateDataFrom(privateData()) : fixedData;
    checkPrivateData(data, limits, 'connect');
    setup.commit();
    calling(() => addon().connect(identifier.handle, setup.parameters, data));

    const answer = await attempt.wait(identifier.next());
    if (answer.type === EventType.Response) {
      calling(() => {
        setup.activate(false);
        addon().establish(identifier.handle);
      });
    } else if (answer.type !== EventType.Established) {
      return unlessFinal(answer, destination);
    }
    return { result: new Connection(identifier, setup, answer.privateData) };
  };
  const steps = (): Promise<Connection> => tryEachAddress(attempt, options, false, handshake, search);
  const connecting = attempt.run(`Connecting to ${nameOf(options)}`, steps);
  if (unref === undefined) return connecting;
  return connecting.finally(onAbort(unref, () => attempt.unref()));
}
