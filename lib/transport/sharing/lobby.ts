// Where the workers that share a port meet: an abstract Unix socket, which needs no file and, like the port, belongs to
// a network namespace. Anybody may bind or dial such a name, so it ends in a random part that nobody can take first,
// and each side asks the kernel who the other is.
import { createHash, randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { readFile } from 'node:fs/promises';
import { connect, createServer, type Server, type Socket } from 'node:net';
import { userOfPeer } from '../../cm';
import { ignore } from '../../support';

const MAX_WORKERS = 1024;
/** Some releases of Node pad a shorter name with zeros and others do not, so names fill the whole field. */
const NAME_LENGTH = 107;

/** Whoever can enrol gets clients, and whoever is taken for the owner keeps a worker from having any. */
function isSameUser(socket: Socket): boolean {
  const { fd } = (socket as unknown as { _handle: { fd: number } })._handle;
  return userOfPeer(fd) === process.geteuid?.();
}

export class Lobby {
  private readonly prefix: string;

  constructor(name: string) {
    const digest = createHash('sha256').update(`${process.geteuid?.()} ${name}`).digest('hex');
    this.prefix = `rdma-verbs/${digest.slice(0, 32)}/`;
  }

  /** For the owner of the port. Neither the server nor the sockets keep the process alive. */
  host(onWorker: (socket: Socket) => void): Server {
    const server = createServer((socket) => (isSameUser(socket) ? onWorker(socket.unref()) : socket.destroy()));
    server.maxConnections = MAX_WORKERS;
    const name = `${this.prefix}${randomBytes(NAME_LENGTH).toString('hex')}`.slice(0, NAME_LENGTH);
    // A worker that could not be accepted tries again.
    return server
      .on('error', ignore)
      .listen({ path: `\0${name}`, exclusive: true })
      .unref();
  }

  /** A connection to the owner, if there is one. */
  async findOwner(): Promise<Socket | undefined> {
    const table = await readFile('/proc/self/net/unix', 'latin1');
    const names = new Set(table.match(new RegExp(`(?<= @)${this.prefix}[0-9a-f]+$`, 'gm')));
    for (const name of names) {
      const socket = connect(`\0${name}`).on('error', ignore);
      const isOwner = await once(socket, 'connect').then(
        () => isSameUser(socket),
        () => false,
      );
      if (isOwner) return socket;
      socket.destroy();
    }
    return undefined;
  }
}
