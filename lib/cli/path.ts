import { type Command, Option } from 'commander';
import {
  deviceNameOf,
  formatPkey,
  MAX_QOS_CLASS,
  MAX_UNICAST_LID,
  parsePkey,
  queryPath,
  type SubnetPath,
} from '../fabric';
import { MAX_UINT64, parseUnsigned } from '../support';
import { normalizeGid } from '../verbs';
import { flagParser, integerFlag, printJson, printTable, secondsFlag } from './common';

interface Flags {
  dlid?: number;
  dgid?: string;
  pkey?: number;
  qosClass?: number;
  serviceId?: bigint;
  device?: string;
  port?: number;
  timeout: number;
  json?: boolean;
}

function printPath(path: SubnetPath): void {
  printTable([
    ['source', `LID ${path.sourceLid}, GID ${path.sourceGid}`],
    ['destination', `LID ${path.destinationLid}, GID ${path.destinationGid}`],
    ['P_Key', formatPkey(path.pkey)],
    ['service level', path.serviceLevel],
    ['MTU', `${path.mtuBytes} bytes`],
    ['rate', path.rateGigabitsPerSecond === undefined ? 'unknown' : `${path.rateGigabitsPerSecond} Gb/s`],
    ['packet lifetime', `${Number(path.packetLifetimeMilliseconds.toPrecision(6))} ms`],
    ['traffic class', path.trafficClass],
    ['flow label', path.flowLabel],
    ['hop limit', path.hopLimit],
  ]);
}

async function run({ dlid, dgid, timeout, json, ...query }: Flags, command: Command): Promise<void> {
  if (dlid === undefined && dgid === undefined) command.error('error: give the destination with --dlid or --dgid');
  const path = await queryPath({ ...query, lid: dlid, gid: dgid, timeout: timeout * 1000 });
  (json ? printJson : printPath)(path);
}

const gidFlag = flagParser((written) => normalizeGid('it', written));
const serviceIdFlag = flagParser((written) => parseUnsigned('it', written, MAX_UINT64));

export function addPathCommand(program: Command): void {
  program
    .command('path')
    .description("ask InfiniBand's subnet administrator for a path and its service level")
    .option('--dlid <lid>', "the destination's LID", integerFlag(1, MAX_UNICAST_LID))
    .addOption(new Option('--dgid <gid>', "the destination's GID").argParser(gidFlag).conflicts('dlid'))
    .option('--pkey <key>', 'the partition, such as 0x8010', flagParser(parsePkey))
    .option('--qos-class <class>', 'the QoS class', integerFlag(0, MAX_QOS_CLASS))
    .option('--service-id <id>', 'the 64-bit service ID', serviceIdFlag)
    .option(
      '--device <name>',
      'the local device (default: the first with an active InfiniBand port)',
      flagParser(deviceNameOf),
    )
    .option('--port <number>', "the local device's port", integerFlag(1, 255))
    .option('--timeout <seconds>', 'how long to wait for an answer', secondsFlag, 10)
    .option('--json', 'print JSON')
    .action(run);
}
