// Which system packages to install, in the words of the distribution that this process runs on.
import { readFileSync } from 'node:fs';

const PURPOSES = {
  run: "rdma-core's libibverbs, librdmacm and providers",
  providers: "rdma-core's providers",
  management: "rdma-core's libibumad",
  build: 'a C++ compiler, make, Python 3, and rdma-core with its headers',
};
type Purpose = keyof typeof PURPOSES;

/** `ids` are those of os-release, where a derived distribution names its parents too. */
const FAMILIES: ({ ids: string[]; install: string } & Record<Purpose, string>)[] = [
  {
    ids: ['debian', 'ubuntu'],
    install: 'apt-get install',
    run: 'libibverbs1 librdmacm1 ibverbs-providers',
    providers: 'ibverbs-providers',
    management: 'libibumad3',
    build: 'g++ make python3 libibverbs-dev librdmacm-dev libibumad-dev ibverbs-providers',
  },
  {
    ids: ['rhel', 'centos', 'fedora'],
    install: 'dnf install',
    run: 'libibverbs librdmacm',
    providers: 'libibverbs',
    management: 'libibumad',
    build: 'gcc-c++ make python3 rdma-core-devel',
  },
  {
    ids: ['suse', 'sles', 'opensuse'],
    install: 'zypper install',
    run: 'libibverbs1 librdmacm1 libibverbs',
    providers: 'libibverbs',
    management: 'libibumad3',
    build: 'gcc-c++ make python3 rdma-core-devel libibverbs',
  },
  {
    ids: ['arch'],
    install: 'pacman -S',
    run: 'rdma-core',
    providers: 'rdma-core',
    management: 'rdma-core',
    build: 'gcc make python rdma-core',
  },
];

function distributionIds(): string[] {
  for (const path of ['/etc/os-release', '/usr/lib/os-release']) {
    try {
      const lines = readFileSync(path, 'utf8').match(/(?<=^ID(_LIKE)?=).*/gm) ?? [];
      return lines.flatMap((line) => line.toLowerCase().split(/["'\s]+/));
    } catch {
      // Advice must not fail where the file is missing or closed to this process.
    }
  }
  return [];
}

/** A sentence. */
export function installAdvice(purpose: Purpose): string {
  const own = distributionIds();
  const family = FAMILIES.find(({ ids }) => ids.some((id) => own.includes(id)));
  return family
    ? `As root, run \`${family.install} ${family[purpose]}\`.`
    : `Install your distribution's packages of ${PURPOSES[purpose]}.`;
}
