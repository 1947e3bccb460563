import { once } from 'node:events';
import type { Address } from '../cm';
import { ignore, inspectAs, markHandled } from '../support';
import { Capacity } from './common';
import { listenForControl } from './layers';
import { type ServeOptions, serveSettingsFrom } from './options';
import { listenForVerbs } from './verbs';

/** The other side of measurements, from `serve`. */
export class BenchServer {
  /** Resolves once it has been closed, or with `once` has had its client. It rejects if its device is removed. */
  readonly ended: Promise<void>;
  readonly #address: Address;
  readonly #lifetime: AbortController;

  static {
    inspectAs(this, (server) => ({ address: server.address() }));
  }

  /** @internal */
  constructor(address: Address, lifetime: AbortController) {
    this.#address = address;
    this.#lifetime = lifetime;
    this.ended = once(lifetime.signal, 'abort').then(() => {
      if (lifetime.signal.reason.error !== undefined) throw lifetime.signal.reason.error;
    });
    markHandled(this.ended);
  }

  /** Where it listens, with the port that was picked for 0. */
  address(): Address {
    return this.#address;
  }

  /** Stops listening, and drops its clients. */
  close(): void {
    this.#lifetime.abort();
  }

  /** The same as `close`, for `using`. */
  [Symbol.dispose](): void {
    this.close();
  }
}

/** Starts a server for `measure`, whose clients choose the work. It authenticates nobody. */
export async function serve(options: ServeOptions = {}): Promise<BenchServer> {
  const settings = serveSettingsFrom(options);
  const { host, port, meeting, onRefusal = ignore } = settings;
  const lifetime = new AbortController();
  const { signal } = lifetime;
  const admits = (client: string): boolean => !settings.localOnly || client === address.address;
  const capacity = new Capacity(settings.maxMemory, settings.maxTime, admits, () => settings.once && lifetime.abort());
  const startControl = async (reached: string, stay: AbortSignal): Promise<number> =>
    (await listenForControl({ host: reached, port: 0, meeting }, capacity, stay)).port;
  const onFailure = (error: Error): void => lifetime.abort({ error });
  const address: Address = await (meeting.setup === 'tcp'
    ? listenForControl(settings, capacity, signal)
    : listenForVerbs(host, port, { capacity, signal, startControl, onRefusal, onFailure }));
  return new BenchServer(address, lifetime);
}
