import { networkInterfaces } from 'node:os';
import { addon } from '../binding';
import { type Device, ipv4Of, listDevices, openDevice } from '../verbs';

/** librdmacm keeps a device open for the life of the process anyway, and this makes every later handle cheap. */
const keptOpen = new Map<string, Device>();

/** A new handle, so that closing one connection's device closes no other connection. */
export function deviceFor(name: string): Device {
  if (keptOpen.get(name)?.closed !== false) keptOpen.set(name, openDevice(name));
  return openDevice(name);
}

export function forgetDevice(name: string | undefined): void {
  if (name !== undefined) keptOpen.get(name)?.close();
}

/** The IP addresses at which a device can be reached, IPv4 first. InfiniBand ports do not tell theirs. */
export function addressesOf(device: Device): string[] {
  const entries = device.ports.flatMap(({ state, linkLayer, gids }) =>
    state === 'active' && linkLayer === 'ethernet' ? gids : [],
  );
  const addresses =
    device.transport === 'iwarp'
      ? entries
          .flatMap(({ networkInterface = '' }) => networkInterfaces()[networkInterface] ?? [])
          .map(({ address }) => address)
      : entries.map(({ gid }) => ipv4Of(gid) ?? gid);
  const routable = [...new Set(addresses)].filter((address) => !address.startsWith('fe80:'));
  return routable.sort((first, second) => Number(first.includes(':')) - Number(second.includes(':')));
}

/** Looks at each device that this process can open. */
export function surveyDevices<Finding>(look: (device: Device) => Finding[]): Finding[] {
  addon();
  // With no device at all, this says why.
  if (listDevices().length === 0) openDevice();
  return listDevices().flatMap(({ name }) => {
    let device: Device | undefined;
    try {
      device = openDevice(name);
      return look(device);
    } catch {
      return [];
    } finally {
      device?.close();
    }
  });
}

export function addressAdvice(): string {
  const known = surveyDevices((device) => addressesOf(device).map((address) => `${address} (${device.name})`));
  return known.length > 0
    ? `This machine's RDMA addresses are ${known.join(', ')}.`
    : 'No RDMA port here is known to have an IP address.';
}
