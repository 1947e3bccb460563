import { existsSync, readFileSync } from 'node:fs';
import { Quirk } from '../../binding';
import type { DeviceInfo } from './identity';

/** By the vendor ID that their devices report. */
const VENDORS = {
  /** And mlx4. */
  mlx5: 0x02c9,
  irdma: 0x8086,
  efa: 0x1d0f,
  mana: 0x1414,
  cxgb4: 0x1425,
  siw: 0x62_6d74,
  rxe: 0xff_ffff,
};

/** `iwarp` stands for every driver of that transport. */
type Driver = keyof typeof VENDORS | 'iwarp';

interface QuirkRow {
  drivers: Driver[];
  except?: Driver[];
  /** What it does, and how that is known. */
  evidence: string;
  /** For one that the addon acts on. */
  bit?: Quirk;
}

/**
 * A row for each thing that a driver does differently and that no attribute tells of. Where one behaviour is right on
 * every driver, the library has that instead of a row.
 */
const QUIRKS = {
  worksInKernelThreads: {
    drivers: ['rxe', 'siw'],
    evidence:
      'Run: a thread that only polls keeps the processor from the kernel thread that would complete its request.',
    bit: Quirk.WorksInKernelThreads,
  },
  mistakesAnOffset: {
    drivers: ['siw'],
    evidence:
      'Run: its provider takes a queue at mapping offset 0x90000 for a failure. The kernel then offers that offset again, so a context with a few dozen queues can never make another.',
    bit: Quirk.MistakesAnOffset,
  },
  needsASegment: {
    drivers: ['siw'],
    evidence: 'Run: it refuses a read or a receive without segments.',
    bit: Quirk.NeedsASegment,
  },
  overtakesReads: {
    drivers: ['siw'],
    evidence: 'Run: it completes a send or write ahead of earlier reads unless it is fenced, and fails a fenced read.',
    bit: Quirk.OvertakesReads,
  },
  forgetsSolicited: {
    drivers: ['iwarp', 'efa'],
    evidence:
      'Run on siw: it forgets that a message was solicited, so whoever waits for one never wakes. EFA has no such flag.',
  },
  readsNeedRemoteWrite: {
    drivers: ['iwarp'],
    except: ['siw'],
    evidence:
      "Read in the kernel's core/rw.c: the answer to a read arrives as a write, and one that is not allowed ends the connection.",
  },
  ringsWhenUnconnected: {
    drivers: ['iwarp'],
    except: ['siw'],
    evidence:
      'Read in the posts of irdma, erdma and cxgb4: they ring the doorbell in any state, so a trial post would reach the firmware.',
  },
  cannotBeReused: {
    drivers: ['irdma', 'iwarp'],
    evidence:
      "Read in irdma_modify_qp_roce: a reset leaves the card's queue pair in the error state. iWARP has no way back at all.",
  },
  refusesToStop: {
    drivers: ['cxgb4'],
    evidence: 'Read in c4iw_modify_qp: the move to the error state is refused while the connection is closing.',
    bit: Quirk.RefusesToStop,
  },
  ignoresInline: {
    drivers: ['mana'],
    evidence: "Read in the provider's post: it never looks at the inline flag, and accepts any inline size.",
  },
  refusesFlags: {
    drivers: ['efa'],
    evidence: 'Read in efa_post_send_validate: a request that is fenced or solicited is refused.',
  },
  keepsNoOrder: {
    drivers: ['efa'],
    evidence: "Read in the provider's poll: it finds each request by an ID from a pool, in whatever order they come.",
    bit: Quirk.KeepsNoOrder,
  },
  refusesUnsignaled: {
    drivers: ['efa'],
    evidence: "Read in the provider's post: a request without the signaled flag is refused.",
    bit: Quirk.RefusesUnsignaled,
  },
  erasesLateReceives: {
    drivers: ['mlx5'],
    evidence:
      "Read in the provider's modify_qp: a reset erases the completion of a shared receive that is flushed late. It does report the last receive, so the wait for that can be long.",
    bit: Quirk.ErasesLateReceives,
  },
  copiesSmallMessages: {
    drivers: ['mlx5'],
    evidence:
      "Read in the provider's poll: a small message comes inside its completion, and the processor copies it to the address in the receive. By the kernel's configure_requester_scat_cqe, reads and atomics do so only with sq_sig_all or MLX5_QP_FLAG_ALLOW_SCATTER_CQE, and the library sets neither.",
  },
} satisfies Record<string, QuirkRow>;

export type Quirks = Record<keyof typeof QUIRKS, boolean>;

/** mana reports no vendor, and udev can rename a device, so then the PCI bus is asked. */
function vendorOf({ name, vendorId }: { name: string; vendorId: number }): number {
  if (vendorId !== 0) return vendorId;
  const path = `/sys/class/infiniband/${name}/device/vendor`;
  return name.startsWith('mana_') ? VENDORS.mana : existsSync(path) ? Number(readFileSync(path, 'utf8')) : 0;
}

/** Which rows hold for a device, and those as bits for the addon. */
export function quirksOf(device: DeviceInfo & { vendorId: number }): { quirks: Quirks; bits: number } {
  const rows: [string, QuirkRow][] = Object.entries(QUIRKS);
  const vendor = vendorOf(device);
  const drives = (driver: Driver): boolean =>
    driver === 'iwarp' ? device.transport === driver : VENDORS[driver] === vendor;
  const holds = ({ drivers, except = [] }: QuirkRow): boolean => drivers.some(drives) && !except.some(drives);
  return {
    quirks: Object.fromEntries(rows.map(([name, row]) => [name, holds(row)])) as Quirks,
    bits: rows.reduce((bits, [, row]) => bits | (holds(row) ? (row.bit ?? 0) : 0), 0),
  };
}
