import { addon, Backing as Kind, type NativePages } from '../binding';
import type { RdmaError } from '../support';
import type { Source } from './backing';

/** TCP needs no addon, and where there is none, nothing can be registered. */
let hasAddon = true;

function nativePagesOf(length: number, hugePages: boolean): NativePages | undefined {
  try {
    return hasAddon ? addon().allocatePages(length, hugePages ? Kind.HugePages : Kind.Pages) : undefined;
  } catch (error) {
    if ((error as RdmaError).code !== 'ERR_RDMA_NO_LIBRARY') throw error;
    hasAddon = false;
    return undefined;
  }
}

/** For a buffer that the library has made, and that no user's code sees while it is registered. */
export function ownSource(buffer: Buffer, pages?: NativePages): Source {
  return {
    length: buffer.length,
    buffer,
    register: async (domain, start, end, access) => domain.registerOwn(buffer.subarray(start, end), pages, access),
  };
}

/** Zeroed pages that share nothing with the heap, and that child processes do not get. */
export function pagesSource(length: number, hugePages = false): Source {
  const pages = nativePagesOf(length, hugePages);
  return ownSource(Buffer.from(pages?.buffer ?? new ArrayBuffer(length)), pages);
}
