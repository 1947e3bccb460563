import { copyFileSync, existsSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { Archive } from './apt';
import { cached, cacheFolder } from './cache';
import { Kernel } from './kernel';
import { report, runProgram } from './programs';
import { requirePrograms } from './tools';

const DRIVER = 'drivers/infiniband/sw/siw';

/** Returns a folder with `siw.ko`. Debian's kernels leave it out, so there it is built from Debian's source. */
export async function prepareSiw(kernel: Kernel, tools: string): Promise<string> {
  if (existsSync(join(kernel.folder, 'siw.ko'))) return kernel.folder;
  return cached(`siw-${kernel.release}`, async (folder, scratch) => {
    if (/[^\p{L}\p{N}_./+@-]/u.test(scratch)) {
      throw new Error(
        `Kbuild cannot build siw in ${cacheFolder()}. Set RDMA_VERBS_CACHE to a path without spaces or punctuation.`,
      );
    }
    const archive = await Archive.open(kernel.suite);
    const headers = `linux-headers-${kernel.release}`;
    const source = `linux-source-${/^\d+\.\d+/.exec(kernel.release)?.[0]}`;
    if (!archive.names.includes(headers)) {
      throw archive.missing(`${headers} to build siw with. If the cached kernel is old, delete ${cacheFolder()}`);
    }
    requirePrograms({ make: 'make', gcc: 'gcc' });
    const kbuild = (await archive.dependencies(headers)).filter((name) => /^linux-(headers|kbuild)-/.test(name));
    const tree = join(scratch, 'tree');
    await archive.unpack([headers, ...kbuild, source], tree, scratch);

    report('building Soft-iWARP, which takes about a minute');
    const sources = join(tree, 'usr/src');
    const decompress = '--use-compress-program=./xz -T0';
    const tarball = join(sources, `${source}.tar.xz`);
    await runProgram(['tar', decompress, '-xf', tarball, '-C', scratch, `${source}/${DRIVER}`], { cwd: tools });

    // The headers expect to be installed in /usr/src, and with a vmlinux they would want pahole.
    const makefile = join(sources, headers, 'Makefile');
    writeFileSync(
      makefile,
      readFileSync(makefile, 'utf8').replaceAll('/usr/src/', () => `${sources}/`),
    );
    rmSync(join(sources, headers, 'vmlinux'), { force: true });
    const driver = join(scratch, source, DRIVER);
    const jobs = `--jobs=${availableParallelism()}`;
    await runProgram(['make', jobs, '-C', join(sources, headers), `M=${driver}`, 'CONFIG_RDMA_SIW=m', 'modules']);
    copyFileSync(join(driver, 'siw.ko'), join(folder, 'siw.ko'));
  });
}
