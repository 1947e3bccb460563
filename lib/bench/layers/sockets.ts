// Against TCP, these two use Node's own modules, as a service does today.
import { once } from 'node:events';
import * as http from 'node:http';
import * as tcp from 'node:net';
import * as rdma from '../../net';
import { Deferred, ignore, onAbort, socketError } from '../../support';
import { checkBytes, closeWith, type Way, type Work, type Workload } from './workload';

const REQUEST = Buffer.of(1);

const portOf = (server: { address(): unknown }): number => (server.address() as tcp.AddressInfo).port;
const meetingOf = ({ setup, devices }: Way): Pick<Way, 'setup' | 'devices'> => ({ setup, devices });

/** Turns a stranger away, and ties any other to the work. */
function adopt(socket: tcp.Socket, work: Work, admits: (address: string) => boolean): void {
  socket.on('error', ignore);
  if (work.signal.aborted || !admits(socket.remoteAddress ?? '')) socket.destroy();
  else
    socket.once(
      'close',
      onAbort(work.signal, () => socket.destroy()),
    );
}

/** Each byte asks for one answer. */
function answer(socket: tcp.Socket, bytes: Buffer): void {
  let owed = 0;
  const pay = (): void => {
    for (; owed > 0 && !socket.writableNeedDrain; owed--) socket.write(bytes);
  };
  socket.on('drain', pay).on('data', ({ length }) => {
    owed += length;
    pay();
  });
}

/** Gives a function that checks the next chunk of a run of answers, and returns how many it has completed. */
function checkerOf(bytes: Buffer): (chunk: Buffer) => number {
  let position = 0;
  return (chunk) => {
    let completed = 0;
    for (let at = 0; at < chunk.length;) {
      const length = Math.min(chunk.length - at, bytes.length - position);
      checkBytes(chunk.subarray(at, at + length), bytes.subarray(position, position + length));
      at += length;
      position = (position + length) % bytes.length;
      if (position === 0) completed++;
    }
    return completed;
  };
}

/** One connection, with `depth` requests under way on it. */
export const socket: Workload = {
  async serve(way, work, admits) {
    const server = (
      way.transport === 'tcp' ? tcp.createServer({ noDelay: true }) : rdma.createServer(meetingOf(way))
    ) as tcp.Server;
    server.maxConnections = 1;
    server.on('connection', (client) => {
      adopt(client, work, admits);
      answer(client, work.bytes);
    });
    await once(server.listen({ host: way.host, port: way.port }), 'listening');
    closeWith(work, () => server.close());
    return portOf(server);
  },

  async connect(way, work) {
    const { host, port } = way;
    const client = (
      way.transport === 'tcp' ? tcp.connect({ host, port, noDelay: true }) : rdma.connect(way)
    ) as tcp.Socket;
    closeWith(work, () => client.destroy());
    await once(client, 'connect');
    const waiting: Deferred[] = [];
    const check = checkerOf(work.bytes);
    const fail = (error: Error): void => waiting.splice(0).forEach(({ reject }) => reject(error));
    client.on('error', fail).on('close', () => fail(socketError('ECONNRESET', 'The other side ended the connection.')));
    client.on('data', (chunk: Buffer) => {
      try {
        for (let count = check(chunk); count > 0; count--) waiting.shift()?.resolve();
      } catch (error) {
        client.destroy(error as Error);
      }
    });
    return {
      fetch() {
        const answered = new Deferred();
        waiting.push(answered);
        client.write(REQUEST);
        return answered.promise;
      },
    };
  },
};

/** `depth` connections that stay open, each with one request under way. */
export const httpRequest: Workload = {
  async serve(way, work, admits) {
    const server = http.createServer({ keepAliveTimeout: 0 }, (_, response) => response.end(work.bytes));
    server.maxConnections = work.depth;
    server.on('connection', (client) => adopt(client, work, admits));
    if (way.transport === 'tcp') await once(server.listen({ host: way.host, port: way.port }), 'listening');
    else await rdma.serve(server, way);
    closeWith(work, () => server.close());
    return portOf(server);
  },

  async connect(way, work) {
    const pool = { keepAlive: true, maxSockets: work.depth, maxFreeSockets: work.depth };
    const agent = way.transport === 'tcp' ? new http.Agent(pool) : new rdma.Agent({ ...pool, ...meetingOf(way) });
    closeWith(work, () => agent.destroy());
    return {
      async fetch() {
        const request = http.get({ host: way.host, port: way.port, agent }).on('error', ignore);
        const [response] = await once(request, 'response');
        const check = checkerOf(work.bytes);
        let completed = 0;
        for await (const chunk of response) completed += check(chunk);
        if (completed !== 1) checkBytes(undefined, work.bytes);
      },
    };
  },
};
