import type { GidEntry, Port } from './port';
import { addressRemovedError, findGid } from './port-watch';
import { type GidOptions, usableGids } from './routing';

/** The source address that a user chose for a queue pair. It is kept by value, since its index can change. */
export class SourceChoice {
  private readonly entry: GidEntry | undefined;
  private readonly byIndex: boolean;

  constructor(
    private readonly device: { readonly name: string },
    port: Port,
    options: GidOptions,
  ) {
    this.byIndex = options.gidIndex !== undefined;
    this.entry = (options.gidIndex ?? options.sourceGid) === undefined ? undefined : usableGids(port, options)[0];
  }

  /** The same choice, for the port as it is now. */
  on(port: Port): GidOptions {
    const { entry } = this;
    if (entry === undefined) return {};
    const found = findGid(port, entry);
    if (found === undefined) throw addressRemovedError(this.device.name, port.number, entry.gid);
    return this.byIndex ? { gidIndex: found.index } : { sourceGid: found.gid };
  }
}
