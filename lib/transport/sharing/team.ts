// Workers that share a port. Whoever binds it owns it, and redirects clients to the ports that the others have to
// themselves. Those enrol over a Unix socket, whose closing tells each side that the other has gone.
//
// A message is 2 bytes. A worker enrols with its port, and the owner repeats that. An owner that closes in order sends
// HAND_OVER to one worker, who repeats that when it stands ready to bind the port.
import { once } from 'node:events';
import type { Server, Socket } from 'node:net';
import type { Listener } from '../../cm';
import { Deadline, Deferred, ignore, now, type RdmaError, setTimeout, sleep } from '../../support';
import { Lobby } from './lobby';
import { Roster } from './roster';

const PAUSE = 20;
/** How often to look for the owner of a port that is taken, before concluding that it is a stranger. */
const TRIES = 50;
const MESSAGE_BYTES = 2;
const HAND_OVER = 0;
/** How long a closing owner goes on redirecting, while the worker that is to follow it is busy. */
const HAND_OVER_TIMEOUT = 10_000;
/** How long that worker then does nothing but try the port. */
const STAND_READY_TIME = 100;

const sleeper = new Int32Array(new SharedArrayBuffer(4));

function send(socket: Socket, message: number): void {
  socket.write(Uint8Array.of(message >> 8, message & 0xff));
}

function onMessage(socket: Socket, listener: (message: number) => void): void {
  socket.on('readable', () => {
    while (socket.readableLength >= MESSAGE_BYTES) listener(socket.read(MESSAGE_BYTES).readUInt16BE());
    // Reading nothing more lets the stream go on, and so find its end.
    socket.read(MESSAGE_BYTES);
  });
}

export class Team {
  private readonly lobby: Lobby;
  private readonly roster: Roster;
  /** On a port of this worker's own, from when it first enrols. */
  private ownListeners: Listener[] | undefined = undefined;
  /** On the shared port. Only the owner has any, and a registry. */
  private sharedListeners: Listener[] = [];
  private registry: Server | undefined = undefined;
  /** The owner's connections to the others, or another's one connection to the owner. */
  private readonly sockets = new Set<Socket>();
  /** Those of the owner's whose workers have enrolled, with what to do when each stands ready. */
  private readonly enrolled = new Map<Socket, () => void>();
  private withdrawn = false;

  /** `listen` gets no port for one of this worker's own. The team closes only the listeners on the shared port. */
  constructor(
    name: string,
    readonly port: number,
    private readonly listen: (port?: number) => Promise<Listener[]>,
    private readonly onFailure: (error: Error) => void,
  ) {
    this.lobby = new Lobby(`${name} ${port}`);
    this.roster = new Roster(port);
  }

  /** Whether it owns the port, and another worker could take that over. */
  get hasSuccessor(): boolean {
    return this.enrolled.size > 0;
  }

  /** Resolves once this worker gets its share. */
  async join(): Promise<void> {
    for (let tries = TRIES; !this.withdrawn; tries--) {
      const failure = await this.takePort();
      if (failure === undefined) return;
      if (tries === 0) throw failure;
      if (await this.enrol()) return;
      await sleep(PAUSE);
    }
  }

  /** Has new clients go to the others. */
  withdraw(): void {
    this.withdrawn = true;
    this.roster.remove(this.port);
    if (this.registry === undefined) this.hangUp();
  }

  /** Goes on redirecting until another worker stands ready, so that the port is without a listener only for an instant. */
  async handOver(): Promise<void> {
    const late = new Deferred<Error>();
    const deadline = new Deadline({ timeout: HAND_OVER_TIMEOUT }, 'Handing over', late.resolve);
    for (const socket of this.enrolled.keys()) {
      const ready = new Promise<boolean>((resolve) => {
        this.enrolled.set(socket, () => resolve(true));
        socket.once('close', () => resolve(false));
      });
      send(socket, HAND_OVER);
      if (await Promise.race([ready, late.promise])) break;
    }
    deadline.cancel();
  }

  close(): void {
    this.withdrawn = true;
    this.registry?.close();
    for (const listener of this.sharedListeners) listener.close();
    this.hangUp();
  }

  private hangUp(): void {
    for (const socket of this.sockets) socket.destroy();
  }

  private keep(socket: Socket): void {
    this.sockets.add(socket);
    socket.on('error', ignore).once('close', () => this.sockets.delete(socket));
  }

  /** It gives the error if the port is taken, and throws any other. */
  private async takePort(): Promise<Error | undefined> {
    try {
      this.sharedListeners = await this.listen(this.port);
    } catch (error) {
      if ((error as RdmaError).code === 'EADDRINUSE') return error as Error;
      throw error;
    }
    if (this.withdrawn) {
      this.close();
      return undefined;
    }
    for (const listener of this.sharedListeners) listener.screen = (request) => this.roster.redirect(request);
    this.registry = this.lobby.host((socket) => this.admit(socket));
    if (!this.registry.listening) await once(this.registry, 'listening');
    return undefined;
  }

  private admit(socket: Socket): void {
    this.keep(socket);
    onMessage(socket, (message) => {
      if (this.enrolled.has(socket)) return this.enrolled.get(socket)?.();
      this.enrolled.set(socket, ignore);
      this.roster.add(message);
      socket.once('close', () => {
        this.enrolled.delete(socket);
        this.roster.remove(message);
      });
      send(socket, message);
    });
  }

  private async enrol(): Promise<boolean> {
    this.ownListeners ??= await this.listen();
    const socket = await this.lobby.findOwner();
    if (this.withdrawn) socket?.destroy();
    if (socket === undefined || this.withdrawn) return this.withdrawn;
    this.keep(socket);
    send(socket, this.ownListeners[0].address().port);
    return new Promise((resolve) => {
      // It stays undefined until the owner has answered. The owner's leaving then waits for it.
      let takingOver: Promise<unknown> | undefined;
      onMessage(socket, (message) => {
        takingOver = message === HAND_OVER ? this.standReady(socket).catch(ignore) : Promise.resolve();
        socket.unref();
        resolve(true);
      });
      socket.once('close', () => {
        resolve(false);
        void takingOver?.then(() => this.rejoin());
      });
    });
  }

  /** It keeps the event loop from other work, which could be long, between the owner's closing and this side's bind. */
  private async standReady(socket: Socket): Promise<void> {
    send(socket, HAND_OVER);
    const deadline = now() + STAND_READY_TIME;
    while (now() < deadline && (await this.takePort()) !== undefined) Atomics.wait(sleeper, 0, 0, 1);
  }

  /** The port may stay taken for long: by an owner that is still exiting, or by its children's copies of descriptors. */
  private rejoin(): void {
    if (this.registry !== undefined) return;
    this.join().catch((error: RdmaError) => {
      if (error.code === 'EADDRINUSE') setTimeout(() => this.rejoin(), PAUSE).unref();
      else if (!this.withdrawn) this.onFailure(error);
    });
  }
}
