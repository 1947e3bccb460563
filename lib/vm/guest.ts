import { ChildProcess } from 'node:child_process';
import { closeSync } from 'node:fs';
import { Socket } from 'node:net';
import { createInterface } from 'node:readline';
import { Readable } from 'node:stream';
import { ConsoleLog } from './console-log';
import { PORTS } from './init';
import { spawnTied } from './programs';
import { DESCRIPTORS } from './qemu';

/** One QEMU process, and the conversation with the init script inside it. */
export class Guest {
  /** Resolves with true when the command can start, or with false if QEMU ends first. */
  readonly ready: Promise<boolean>;
  /** Resolves with the command's status after the last of its output, or with undefined if QEMU ends first. */
  readonly status: Promise<number | undefined>;
  /** The far ends of this guest's network links. */
  readonly links: Socket[];
  readonly log = new ConsoleLog();
  /** Whether the command left files in its working folder that the host will not get. */
  discardsFiles = false;

  private readonly qemu: ChildProcess;
  private readonly ended: Promise<void>;
  private readonly control: Socket;
  private readonly input: Socket;

  /** Takes over the `initramfs` descriptor. Each link is either new (`'pipe'`) or one of another guest's. */
  constructor(command: string[], initramfs: number, links: readonly (Socket | 'pipe')[]) {
    const ports = PORTS.map(() => 'pipe' as const);
    this.qemu = spawnTied(command, { stdio: ['ignore', 'pipe', 'pipe', initramfs, ...ports, ...links] });
    closeSync(initramfs);
    for (const link of links) if (link !== 'pipe') link.destroy();

    const sockets = this.qemu.stdio as unknown as Socket[];
    const [control, input, output, errors] = sockets.slice(DESCRIPTORS.firstPort);
    this.control = control;
    this.input = input;
    this.links = sockets.slice(DESCRIPTORS.firstLink);
    // A reset only means that QEMU has ended, which `ended` reports.
    for (const socket of [control, input, output, errors]) socket.on('error', () => {});
    for (const log of [this.qemu.stdout, this.qemu.stderr]) log?.on('data', (chunk: Buffer) => this.log.add(chunk));
    this.qemu.on('error', (error) => this.log.add(error.message));
    this.ended = new Promise((resolve) => this.qemu.on('close', () => resolve()));
    output.pipe(process.stdout, { end: false });
    errors.pipe(process.stderr, { end: false });
    input.resume();

    const lines = createInterface(control).on('error', () => {});
    const message = (word: string): Promise<number[]> =>
      new Promise((resolve) => {
        lines.on('line', (line) => {
          const [first, ...numbers] = line.split(' ');
          if (first === word) resolve(numbers.map(Number));
        });
      });
    void message('discarded').then(() => (this.discardsFiles = true));
    const finished = message('exit').then(async ([status, outputBytes, errorBytes]) => {
      await Promise.all([delivered(output, outputBytes), delivered(errors, errorBytes)]);
      return status;
    });
    this.ready = Promise.race([message('ready').then(() => true), this.ended.then(() => false)]);
    this.status = Promise.race([finished, this.ended.then(() => undefined)]);
  }

  startCommand(input?: Readable): void {
    this.control.write('go\n');
    if (input) input.on('error', () => this.input.end()).pipe(this.input);
    else this.input.end();
  }

  /** Resolves once QEMU is gone. Output that has not been passed on yet is dropped. */
  stop(): Promise<void> {
    this.qemu.kill('SIGKILL');
    for (const stream of this.qemu.stdio) stream?.destroy();
    return this.ended;
  }
}

function delivered(stream: Socket, byteCount: number): Promise<void> {
  return new Promise((resolve) => {
    const check = (): void => {
      if (stream.bytesRead - stream.readableLength >= byteCount) resolve();
    };
    stream.on('data', check);
    check();
  });
}
