import { addon } from '../../binding';
import { closedError, Deferred, Recent, systemError } from '../../support';
import type { OpenDevice } from '../device';
import { Lifetime } from '../resource';
import { explainRouteFailure, isRouteFailure } from './route-failure';
import { type AddressVector, toNativeAddress } from './routing';

/** A burst of connections shares one trial. The kernel keeps what it has found for longer than this. */
const trials = new Recent<string, Promise<void>>(2000, 1024);

async function tryRoute(device: OpenDevice, address: AddressVector): Promise<void> {
  const native = toNativeAddress(address);
  const ended = new Deferred<number>();
  const lifetime = new Lifetime('device', addon().startRouteTrial(device.lifetime.handle, native), {
    onNotice: (_, errno) => ended.resolve(errno),
    onClosed: (reason) => ended.reject(reason ?? closedError('device')),
  });
  lifetime.pin();
  const errno = await ended.promise.finally(() => lifetime.close());
  const error = errno === 0 ? undefined : systemError('ibv_create_ah', errno);
  // A card that has no address handles says nothing about the route.
  if (error !== undefined && isRouteFailure(error)) throw explainRouteFailure(error, device, native);
}

/**
 * On RoCE, connecting a queue pair blocks until the kernel has the peer's hardware address, which takes a second if
 * nobody answers. This has it found in the background, and rejects if it cannot be.
 */
export function findRoute(device: OpenDevice, address: AddressVector): Promise<void> {
  const key = `${device.key} ${address.port} ${address.gidIndex} ${address.gid}`;
  const known = trials.get(key);
  if (known !== undefined) return known;
  const trial = tryRoute(device, address);
  trials.set(key, trial);
  trial.catch(() => trials.delete(key));
  return trial;
}
