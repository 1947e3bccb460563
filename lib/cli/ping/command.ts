import type { Command } from 'commander';
import { formatAddress, listen } from '../../cm';
import { integerFlag, printJson, secondsFlag } from '../common';
import { ping } from './client';
import { DEFAULT_PORT, MAX_SIZE, MIN_SIZE } from './protocol';
import { answerPings } from './server';

interface Flags {
  server?: boolean;
  persistent?: boolean;
  port: number;
  localAddress?: string;
  count: number;
  size: number;
  timeout: number;
  json?: boolean;
}

const MAX_CLIENTS = 64;

async function runServer(host: string | undefined, { port, persistent, timeout, json }: Flags): Promise<void> {
  const listener = await listen({ host, port });
  console.error(`Listening on ${formatAddress(listener.address())}`);
  let clients = 0;
  for await (const request of listener) {
    if (clients === MAX_CLIENTS) {
      request.reject();
      continue;
    }
    const peer = formatAddress(request.remoteAddress);
    clients++;
    const serving = answerPings(request, timeout * 1000)
      .then((rounds) =>
        json ? printJson({ peer, device: request.device.name, rounds }) : console.log(`${peer}: ${rounds} rounds`),
      )
      .finally(() => clients--);
    if (!persistent) return serving.finally(() => listener.close());
    serving.catch((error: Error) => console.error(`${peer}: ${error.message}`));
  }
}

async function runClient(host: string, { port, localAddress, count, size, timeout, json }: Flags): Promise<void> {
  const report = await ping(
    { host, port, localAddress, count, size, timeout: timeout * 1000 },
    (round, microseconds) => {
      if (!json) console.error(`round ${round}: ${size} bytes read and written back in ${microseconds} µs`);
    },
  );
  if (json) return printJson(report);
  const { minimum, mean, maximum } = report.roundMicroseconds;
  console.log(
    `${report.peer} through ${report.device}: ${count} rounds, all bytes checked, ${minimum}/${mean}/${maximum} µs (minimum/mean/maximum)`,
  );
}

export function addPingCommand(program: Command): void {
  program
    .command('ping')
    .description('test a path with reads and writes, against rping or this command')
    .argument('[host]', 'the server; with --server, the address to listen on (default: all)')
    .option('-s, --server', 'answer pings, as rping -s does')
    .option('-P, --persistent', `with --server: go on after the first client, serving up to ${MAX_CLIENTS} at once`)
    .option('-p, --port <port>', 'the port', integerFlag(0, 65535), DEFAULT_PORT)
    .option('-I, --local-address <address>', 'the address to send from')
    .option('-C, --count <rounds>', 'how many rounds', integerFlag(1), 10)
    .option('-S, --size <bytes>', 'the size of the text', integerFlag(MIN_SIZE, MAX_SIZE), 64)
    .option('--timeout <seconds>', 'how long the peer may be silent', secondsFlag, 10)
    .option('--json', 'print JSON')
    .action((host: string | undefined, flags: Flags, command: Command) => {
      if (flags.server) return runServer(host, flags);
      return host === undefined ? command.error('error: give the host to ping, or --server') : runClient(host, flags);
    });
}
