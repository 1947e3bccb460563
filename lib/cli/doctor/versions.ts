import { existsSync, readFileSync, realpathSync } from 'node:fs';
import { availableParallelism, machine, release } from 'node:os';
import { basename } from 'node:path';
import { pageBytes } from '../../capabilities';
import type { Device } from '../../verbs';

const contentsOf = (path: string): string | undefined =>
  existsSync(path) ? readFileSync(path, 'utf8').trim() : undefined;

/** The drivers that have no hardware to be bound to, by their vendor's number. */
const SOFTWARE_DRIVERS: Record<number, string | undefined> = { 0xffffff: 'rdma_rxe', 0x626d74: 'siw' };

/** Call it once a device has been opened, so that the libraries are loaded. */
export function describeSystem(): object {
  // Their file names end in rdma-core's release.
  const libraries = contentsOf('/proc/self/maps')?.match(/lib(ibverbs|rdmacm)\.so[\d.]*/g);
  return {
    node: process.version,
    kernel: release(),
    distribution: /^PRETTY_NAME="?([^"\n]*)/m.exec(contentsOf('/etc/os-release') ?? '')?.[1],
    architecture: machine(),
    cpus: availableParallelism(),
    pageBytes: pageBytes(),
    libraries: [...new Set(libraries)].sort(),
  };
}

/** What kind of device it is, and nothing that tells it from another of that kind. */
export function describeModel({ name, transport, vendorId, partId, firmwareVersion, limits, ports }: Device): object {
  const folder = `/sys/class/infiniband/${name}`;
  const module = `${folder}/device/driver/module`;
  const driver = SOFTWARE_DRIVERS[vendorId] ?? (existsSync(module) ? basename(realpathSync(module)) : undefined);
  return {
    driver,
    // A driver that came with the kernel has the kernel's version.
    driverVersion: contentsOf(`/sys/module/${driver}/version`) ?? release(),
    firmwareVersion,
    board: contentsOf(`${folder}/board_id`),
    transport,
    vendorId,
    partId,
    limits,
    ports: ports.map(({ state, linkLayer, mtuBytes, rateGigabitsPerSecond, needsRouteHeader, gids }) => ({
      state,
      linkLayer,
      mtuBytes,
      rateGigabitsPerSecond,
      needsRouteHeader,
      gidTypes: [...new Set(gids.map(({ type }) => type))],
    })),
  };
}
