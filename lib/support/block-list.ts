import { type BlockList, isIP } from 'node:net';
import { typeError } from './validate';

export function blockListFrom(blockList: BlockList | undefined): (address: string) => boolean {
  if (blockList !== undefined && typeof blockList?.check !== 'function')
    throw typeError('blockList', 'a net.BlockList', blockList);
  return (address) => blockList?.check(address.split('%')[0], isIP(address) === 6 ? 'ipv6' : 'ipv4') ?? false;
}
