// Workers that share a port. Whoever binds it owns it, and redirects clients to the ports that the others have to
// themselves. Those enrol over a Unix socket, whose closing tells each side that the other has gone.
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { lstatSync, mkdirSync, rmSync } from 'node:fs';
import { connect, createServer, type Server, type Socket } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import type { Listener } from '../../cm';
import { RdmaError, setTimeout, sleep } from '../../support';
import { Roster } from './roster';

const PAUSE = 20;
/** How often to look for the owner of a port that is taken, before concluding that it is a stranger. */
const TRIES = 50;
const MAX_WORKERS = 1024;
const PORT_BYTES = 2;

/** Whoever can enrol gets clients, so only this user may reach the socket. */
function meetingPlace(name: string): string {
  const user = process.getuid?.();
  const folder = join(tmpdir(), `rdma-verbs-${user}`);
  mkdirSync(folder, { recursive: true, mode: 0o700 });
  const status = lstatSync(folder);
  if (!status.isDirectory() || status.uid !== user || (status.mode & 0o077) !== 0) {
    const message = `Workers that share a port meet in ${folder}, which must be a folder that only this user can reach. Remove it, or set TMPDIR.`;
    throw new RdmaError('EACCES', message);
  }
  return join(folder, createHash('sha256').update(name).digest('hex').slice(0, 16));
}

export class Team {
  private readonly path: string;
  private readonly roster: Roster;
  private own: Listener[] | undefined = undefined;
  private shared: Listener[] = [];
  private registry: Server | undefined = undefined;
  /** To the owner, or to each of the others. */
  private readonly lines = new Set<Socket>();
  private finished = false;

  constructor(
    name: string,
    readonly port: number,
    private readonly listen: (port: number) => Promise<Listener[]>,
    private readonly onFailure: (error: Error) => void,
  ) {
    this.path = meetingPlace(`${name} ${port}`);
    this.roster = new Roster(port);
  }

  /** Resolves once this worker gets its share. */
  async join(): Promise<void> {
    for (let tries = TRIES; !this.finished; tries--) {
      try {
        return await this.takePort();
      } catch (error) {
        if ((error as RdmaError).code !== 'EADDRINUSE' || tries === 0) throw error;
      }
      if (await this.enrol()) return;
      await sleep(PAUSE);
    }
  }

  withdraw(): void {
    this.finished = true;
    this.roster.remove(this.port);
    if (this.registry === undefined) this.hangUp();
  }

  close(): void {
    this.finished = true;
    // This removes the socket's file, so it comes before anybody else can own the port.
    this.registry?.close();
    for (const listener of this.shared) listener.close();
    this.hangUp();
  }

  private hangUp(): void {
    for (const line of this.lines) line.destroy();
  }

  private keep(line: Socket): Socket {
    this.lines.add(line);
    return line.on('error', () => {}).once('close', () => this.lines.delete(line));
  }

  private async takePort(): Promise<void> {
    this.shared = await this.listen(this.port);
    if (this.finished) return this.close();
    for (const listener of this.shared) listener.screen = (request) => this.roster.redirect(request);
    rmSync(this.path, { force: true });
    const registry = (this.registry = createServer((line) => this.admit(this.keep(line).unref())).unref());
    registry.maxConnections = MAX_WORKERS;
    // A worker that could not be accepted tries again.
    await once(registry.on('error', () => {}).listen({ path: this.path, exclusive: true }), 'listening');
  }

  private admit(line: Socket): void {
    line.once('data', (bytes) => {
      if (bytes.length !== PORT_BYTES) return line.destroy();
      const port = bytes.readUInt16BE();
      this.roster.add(port);
      line.once('close', () => this.roster.remove(port)).write(bytes);
    });
  }

  private async enrol(): Promise<boolean> {
    this.own ??= await this.listen(0);
    if (this.finished) return true;
    const bytes = Buffer.alloc(PORT_BYTES);
    bytes.writeUInt16BE(this.own[0].address().port);
    const line = this.keep(connect(this.path));
    line.write(bytes);
    const enrolled = await new Promise<boolean>((resolve) =>
      line.once('data', () => resolve(true)).once('close', () => resolve(false)),
    );
    if (enrolled) line.unref().once('close', () => this.rejoin());
    return enrolled;
  }

  /** The port may stay taken for long: by an owner that is still exiting, or by its children's copies of descriptors. */
  private rejoin(): void {
    this.join().catch((error: RdmaError) => {
      if (error.code === 'EADDRINUSE') setTimeout(() => this.rejoin(), PAUSE).unref();
      else if (!this.finished) this.onFailure(error);
    });
  }
}
