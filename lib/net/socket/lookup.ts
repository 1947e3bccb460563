import { lookup as systemLookup } from 'node:dns';
import { type BlockList, isIP, type LookupFunction } from 'node:net';
import { familyFrom, type Resolver } from '../../cm';
import { blockListFrom, integer, RdmaError, typeError } from '../../support';

/** How a host's name becomes addresses, as in `node:net`. */
export interface LookupOptions {
  /** Takes the place of `dns.lookup`. */
  lookup?: LookupFunction;
  /** Uses only a name's addresses of IP version 4 or 6. The default, 0, is both. */
  family?: number | string;
  /** The flags for `dns.lookup`. */
  hints?: number;
  /** Addresses that are never dialled. */
  blockList?: BlockList;
  /** With false, only the first address is tried. */
  autoSelectFamily?: boolean;
  /** Milliseconds that an address may be silent until the next is tried. The default is that of `node:net`. */
  autoSelectFamilyAttemptTimeout?: number;
}

export const LOOKUP_OPTIONS = [
  'lookup',
  'hints',
  'blockList',
  'autoSelectFamily',
  'autoSelectFamilyAttemptTimeout',
] as const;

/** Gives none if the options ask for nothing special. */
export function resolverFrom(options: LookupOptions): Resolver | undefined {
  if (options.family === undefined && LOOKUP_OPTIONS.every((name) => options[name] === undefined)) return undefined;
  const { lookup = systemLookup as LookupFunction, autoSelectFamily } = options;
  if (typeof lookup !== 'function') throw typeError('lookup', 'a function', lookup);
  const request = { family: familyFrom(options.family), hints: integer('hints', options.hints ?? 0, 0), all: true };
  const isBlocked = blockListFrom(options.blockList);
  const lookUp = (host: string): Promise<string[]> =>
    new Promise((resolve, reject) =>
      lookup(host, request, (error, found) =>
        error ? reject(error) : resolve(Array.isArray(found) ? found.map((entry) => entry?.address) : [found]),
      ),
    );
  return async (host) => {
    const found = isIP(host) ? [host] : await lookUp(host);
    if (found.length === 0 || !found.every((address) => isIP(address))) {
      throw typeError('the result of lookup', 'at least one IP address', found);
    }
    const allowed = found.filter((address) => !isBlocked(address));
    if (allowed.length === 0) throw new RdmaError('ERR_IP_BLOCKED', `${found.join(', ')} is in the blockList.`);
    return autoSelectFamily === false ? allowed.slice(0, 1) : allowed;
  };
}
