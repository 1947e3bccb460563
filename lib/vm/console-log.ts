const KEPT_LENGTH = 4000;
const OOPS_LINES = 30;
/** The first line of an oops on x86: its cause where that is printed first, or else the line with its number. */
const OOPS_START = /^(\[[\s\d.]+\] )?(BUG: (kernel NULL|unable to handle)|kernel BUG at |.*: [\da-f]{4} \[#\d+\])/m;

/** What QEMU, the kernel and the init script say: the end of it, and the start of the first oops. */
export class ConsoleLog {
  private tail = '';
  private sinceOops: string | undefined;

  add(chunk: Buffer | string): void {
    const text = String(chunk).replaceAll('\r', '');
    const recent = this.tail + text;
    this.tail = recent.slice(-KEPT_LENGTH);
    if (this.sinceOops === undefined) {
      const start = recent.search(OOPS_START);
      if (start >= 0) this.sinceOops = recent.slice(start);
    } else if (this.sinceOops.length < KEPT_LENGTH) {
      this.sinceOops += text;
    }
  }

  get lastWords(): string {
    return this.tail.trim();
  }

  get oops(): string | undefined {
    return this.sinceOops?.split('\n', OOPS_LINES).join('\n').trim();
  }
}
