import { existsSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { basename, extname, join } from 'node:path';
import { runProgram } from './programs';

/** The modules behind each part of a guest. Any of them may be built into the kernel instead. */
export const MODULES = {
  // ib_uverbs comes before rdma_cm, as on a host with a card. The other way round, rdma_cm hears of a device's removal
  // only after every process has closed the device.
  base: ['virtio_pci', 'virtio_console', '9pnet_virtio', '9p', 'overlay', 'dummy', 'ib_uverbs', 'rdma_ucm', 'ib_umad'],
  link: ['virtio_net', 'sch_netem'],
  rxe: ['crc32_generic', 'rdma_rxe'],
  siw: ['crc32c_generic', 'libcrc32c', 'siw'],
};

/** Newer kernels do without the checksum modules, and Debian leaves siw for us to build. */
const OPTIONAL = ['crc32_generic', ...MODULES.siw];

const DECOMPRESSORS: Record<string, string> = { '.xz': 'xz', '.zst': 'zstd' };

const moduleName = (path: string): string =>
  basename(path)
    .replace(/\.ko.*/, '')
    .replaceAll('-', '_');

function dependenciesOf(module: Buffer): string[] {
  const start = module.indexOf('\0depends=') + '\0depends='.length;
  return module.toString('latin1', start, module.indexOf(0, start)).split(',').filter(Boolean).map(moduleName);
}

/** Copies the modules that guests use out of a kernel's module tree, decompressed, with all they depend on. */
export async function extractModules(tree: string, target: string, tools: string): Promise<void> {
  const files = readdirSync(join(tree, 'kernel'), { recursive: true, encoding: 'utf8' });
  const paths = new Map(
    files.filter((file) => /\.ko(\.xz|\.zst)?$/.test(file)).map((file) => [moduleName(file), file]),
  );
  const builtIn = readFileSync(join(tree, 'modules.builtin'), 'utf8').split('\n').map(moduleName);
  const wanted = new Set(Object.values(MODULES).flat());
  for (const name of wanted) {
    const file = paths.get(name);
    if (file === undefined) {
      if (builtIn.includes(name) || OPTIONAL.includes(name)) continue;
      throw new Error(`Kernel ${basename(tree)} has no ${name} module. Choose a generic kernel, not a cloud one.`);
    }
    const path = join(tree, 'kernel', file);
    const decompressor = DECOMPRESSORS[extname(file)];
    const module = decompressor ? await runProgram([join(tools, decompressor), '-dc', path]) : readFileSync(path);
    writeFileSync(join(target, `${name}.ko`), module);
    for (const dependency of dependenciesOf(module)) wanted.add(dependency);
  }
}

/** Reads extracted modules by name, each after those it depends on. One that no folder has is built in. */
export function readModules(names: readonly string[], folders: readonly string[]): Map<string, Buffer> {
  const ordered = new Map<string, Buffer>();
  const visit = (name: string): void => {
    const path = folders.map((folder) => join(folder, `${name}.ko`)).find(existsSync);
    if (path === undefined || ordered.has(name)) return;
    const module = readFileSync(path);
    dependenciesOf(module).forEach(visit);
    ordered.set(name, module);
  };
  names.forEach(visit);
  return ordered;
}
