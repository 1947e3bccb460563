import { accessSync, constants, readFileSync } from 'node:fs';
import { Folders, hardwareAddress, Settings } from './plan';
import { PORTS } from './init';

/** Where QEMU finds what it inherits. Nothing has a name on disk, so no other process can connect. */
export const DESCRIPTORS = { initramfs: 3, firstPort: 4, firstLink: 4 + PORTS.length };

const KERNEL_OPTIONS = [
  // After an oops a kernel runs on, with processes that can never end.
  'console=ttyS0 quiet oops=panic panic=-1',
  // These only save time under emulation.
  'mitigations=off cryptomgr.notests init_on_alloc=0 audit=0 rodata=off noreplace-smp lpj=10000000',
  // A busy host can make the timer check fail.
  'no_timer_check',
  // The kernel patches its own code as it boots, and a second emulated CPU can run a stale copy and crash.
  // So the init script brings the other CPUs up last.
  'maxcpus=1',
].join(' ');

/**
 * QEMU 7.2 can leave garbage in the flags after cmpxchg16b, and an interrupt just then ends in a double fault. So the
 * kernel's allocator does without it. Programs still have it.
 */
const WITHOUT_CMPXCHG16B = 'clearcpuid=141';

function hasKvm(): boolean {
  try {
    accessSync('/dev/kvm', constants.R_OK | constants.W_OK);
  } catch {
    return false;
  }
  return /^flags.*\b(vmx|svm)\b/m.test(readFileSync('/proc/cpuinfo', 'utf8'));
}

function accelerator({ countInstructions }: Settings): string[] {
  // Five-level paging makes each emulated page walk longer.
  const cpu = 'max,la57=off';
  if (countInstructions) return ['-cpu', cpu, '-accel', 'tcg', '-icount', 'shift=0,sleep=off'];
  // With ERMS, memory is copied by an instruction that is emulated one byte at a time.
  return hasKvm() ? ['-cpu', 'host', '-accel', 'kvm'] : ['-cpu', `${cpu},erms=off`, '-accel', 'tcg,thread=multi'];
}

function kernelOptions({ countInstructions }: Settings): string {
  // Counts should be those of an ordinary kernel.
  return countInstructions || hasKvm() ? KERNEL_OPTIONS : `${KERNEL_OPTIONS} ${WITHOUT_CMPXCHG16B}`;
}

function share(tag: string, path: string, ...options: string[]): string[] {
  const backend = [
    `local,id=${tag},path=${path.replaceAll(',', ',,')},security_model=none,multidevs=remap`,
    ...options,
  ];
  return ['-fsdev', backend.join(','), '-device', `virtio-9p-pci,fsdev=${tag},mount_tag=${tag}`];
}

export function qemuCommand(settings: Settings, folders: Folders, image: string, guest: number): string[] {
  const ports = PORTS.flatMap((name, index) => [
    ['-chardev', `socket,id=${name},fd=${DESCRIPTORS.firstPort + index}`],
    ['-device', `virtserialport,chardev=${name},nr=${index + 1}`],
  ]);
  const links = (settings.guests === 2 ? settings.drivers : []).flatMap((driver, index) => [
    ['-netdev', `socket,id=${driver},fd=${DESCRIPTORS.firstLink + index}`],
    ['-device', `virtio-net-pci,netdev=${driver},mac=${hardwareAddress(driver, guest)},romfile=`],
  ]);
  return [
    ['qemu-system-x86_64', '-nodefaults', '-no-user-config', '-no-reboot', '-display', 'none', '-nic', 'none'],
    [...accelerator(settings), '-smp', String(settings.cpus), '-m', String(settings.memoryMebibytes)],
    ['-kernel', image, '-initrd', `/proc/self/fd/${DESCRIPTORS.initramfs}`, '-append', kernelOptions(settings)],
    ['-serial', 'stdio', '-device', `virtio-serial-pci,max_ports=${PORTS.length + 1}`],
    ...ports,
    ...links,
    share('root', '/', 'readonly=on'),
    ...folders.writable.map((path, index) => share(`writable${index}`, path)),
  ].flat();
}
