import type { Command } from 'commander';
import { type Device, listDevices, openDevice } from '../verbs';
import { printJson, printTable } from './common';

type Description = Pick<
  Device,
  'name' | 'guid' | 'transport' | 'firmwareVersion' | 'vendorId' | 'partId' | 'limits' | 'ports'
>;

function describe(wanted: string | undefined): Description {
  const device = openDevice(wanted);
  const { name, guid, transport, firmwareVersion, vendorId, partId, limits, ports } = device;
  device.close();
  return { name, guid, transport, firmwareVersion, vendorId, partId, ports, limits };
}

function print({ name, guid, transport, firmwareVersion, vendorId, partId, limits, ports }: Description): void {
  const model = `vendor 0x${vendorId.toString(16)}, part ${partId}, firmware ${firmwareVersion || 'none'}`;
  console.log(`${name}: ${transport} transport, GUID ${guid}, ${model}`);
  for (const { number, state, linkLayer, mtuBytes, rateGigabitsPerSecond: rate, lid, gids } of ports) {
    const facts = [state, linkLayer, `MTU ${mtuBytes}`, rate && `${rate} Gb/s`, lid && `LID ${lid}`];
    console.log(`  port ${number}: ${facts.filter(Boolean).join(', ')}`);
    printTable(
      gids.map(({ index, gid, type, networkInterface }) => [`GID ${index}`, gid, type, networkInterface ?? '']),
      '    ',
    );
  }
  console.log('  limits:');
  printTable(Object.entries(limits), '    ');
}

export function addInfoCommand(program: Command): void {
  program
    .command('info')
    .description('list devices with their ports, GIDs and limits')
    .option('--device <name>', 'only this device')
    .option('--json', 'print JSON')
    .action(({ device, json }: { device?: string; json?: boolean }) => {
      const names = listDevices().map(({ name }) => name);
      // With no device, opening one says why.
      const devices = (device !== undefined || names.length === 0 ? [device] : names).map(describe);
      if (json) printJson({ devices });
      else devices.forEach(print);
    });
}
