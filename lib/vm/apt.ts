import { mkdirSync, readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { cacheFolder } from './cache';
import { report, runProgram } from './programs';

// The system's hooks tend the system's own lists and need root.
const CONFIGURATION = `
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
APT::Sandbox::User "root";
Acquire::Languages "none";
Acquire::IndexTargets::deb::DEP-11::DefaultEnabled "false";
Acquire::IndexTargets::deb::CNF::DefaultEnabled "false";
Dir::Cache::pkgcache "pkgcache.bin";
`;

const DEBIAN_KEYS = '/usr/share/keyrings/debian-archive-keyring.gpg';

/** The host's package sources, read through lists of our own: the system's may be missing or stale, and need root. */
export class Archive {
  private static readonly opened = new Map<string | undefined, Promise<Archive>>();

  private constructor(
    private readonly flags: string[],
    /** The name of every package on offer. */
    readonly names: string[],
    private readonly updateFailure: string,
    private readonly suite: string | undefined,
  ) {}

  /**
   * With `suite`, that suite of the host's mirror instead. Call this only while filling a cache entry, whose lock also
   * covers the lists.
   */
  static open(suite?: string): Promise<Archive> {
    const archive = Archive.opened.get(suite) ?? Archive.update(suite);
    Archive.opened.set(suite, archive);
    return archive;
  }

  private static async update(suite: string | undefined): Promise<Archive> {
    const source = suite && `deb [signed-by=${DEBIAN_KEYS}] ${await (await Archive.open()).mirror()} ${suite} main\n`;
    report(`reading the package lists${suite ? ` of ${suite}` : ''}`);
    const folder = join(cacheFolder(), suite ? `apt-${suite}` : 'apt');
    const [lists, configuration] = [join(folder, 'lists'), join(folder, 'apt.conf')];
    mkdirSync(join(lists, 'partial'), { recursive: true });
    writeFileSync(configuration, CONFIGURATION);
    const flags = ['-c', configuration, '-o', `Dir::State::Lists=${lists}`, '-o', `Dir::Cache=${folder}`];
    if (source) {
      const list = join(folder, 'sources.list');
      writeFileSync(list, source);
      flags.push('-o', `Dir::Etc::SourceList=${list}`, '-o', 'Dir::Etc::SourceParts=/dev/null');
    }
    // One broken source fails the whole update, yet matters only if a package then turns out to be missing.
    const failure = await runProgram(['apt-get', ...flags, 'update', '--error-on=any']).then(
      () => '',
      (error: Error) => `\nUpdating the package lists: ${error.message}`,
    );
    const names = await runProgram(['apt-cache', ...flags, 'search', '--names-only', '.']);
    return new Archive(flags, String(names).match(/^\S+/gm) ?? [], failure, suite);
  }

  missing(what: string): Error {
    const subject = this.suite ? `The suite ${this.suite} has` : "The host's package sources have";
    return new Error(`${subject} no ${what}.${this.updateFailure}`);
  }

  private async mirror(): Promise<string> {
    const query = ['indextargets', '--format', '$(REPO_URI)', 'Origin: Debian', 'Identifier: Packages'];
    const mirrors = String(await runProgram(['apt-get', ...this.flags, ...query])).match(/^\S+/gm);
    const mirror = mirrors?.find((address) => !address.includes('-security'));
    if (mirror === undefined) throw this.missing('Debian mirror, which --suite needs');
    return mirror;
  }

  async dependencies(name: string): Promise<string[]> {
    if (!this.names.includes(name)) throw this.missing(`package ${name}`);
    const listing = String(await runProgram(['apt-cache', ...this.flags, 'depends', name]));
    return [...listing.matchAll(/Depends: (\S+)/g)].map((match) => match[1]);
  }

  /** Downloads packages and unpacks them into one folder, without installing them. */
  async unpack(names: string[], target: string, scratch: string): Promise<void> {
    const absent = names.find((name) => !this.names.includes(name));
    if (absent) throw this.missing(`package ${absent}`);
    report(`downloading ${names.join(', ')}`);
    const progress = process.stderr.isTTY ? [] : ['-q'];
    await runProgram(['apt-get', ...this.flags, ...progress, 'download', ...names], {
      cwd: scratch,
      stdio: ['ignore', process.stderr.fd, 'pipe'],
    }).catch((error: Error) => {
      throw new Error(error.message + this.updateFailure);
    });
    for (const file of readdirSync(scratch).filter((name) => name.endsWith('.deb'))) {
      await runProgram(['dpkg-deb', '--extract', join(scratch, file), target]);
    }
  }
}
