import { join } from 'node:path';
import { RdmaError } from '../support';
import { choosePort, listDirectory, readAttribute, type SysfsOptions, sysfsSelectionOf } from './ports';

/**
 * Reads a local port's P_Key table. Positions are P_Key indexes, so unused entries stay in it as 0x0000 or 0x8000.
 * Rejects with `ERR_RDMA_UNSUPPORTED` on iWARP, which has no partitions.
 */
export async function readPkeyTable(options: SysfsOptions = {}): Promise<number[]> {
  const { device, port, directory } = await choosePort(sysfsSelectionOf(options));
  const { length } = await listDirectory(join(directory, 'pkeys'));
  if (length === 0) {
    const message = `${device} port ${port} has no P_Key table. iWARP has no partitions; separate its traffic with VLANs.`;
    throw new RdmaError('ERR_RDMA_UNSUPPORTED', message, { feature: 'partitions' });
  }
  const table: number[] = [];
  for (let index = 0; index < length; index++) {
    const file = join(directory, 'pkeys', String(index));
    const entry = (await readAttribute(file)) ?? '';
    if (!/^0x[\da-f]{1,4}$/i.test(entry)) {
      throw new RdmaError('EIO', `${file} does not hold a P_Key. Check that ${device} is still present.`);
    }
    table.push(Number(entry));
  }
  return table;
}
