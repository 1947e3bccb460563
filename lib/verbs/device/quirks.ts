import { Quirk } from '../../binding';
import type { DeviceInfo } from './identity';

/** By the vendor ID that their devices report. */
const VENDORS = {
  /** And mlx4. */
  mlx5: 0x02c9,
  efa: 0x1d0f,
  siw: 0x62_6d74,
};

interface QuirkRow {
  /** `iwarp` stands for every driver of that transport. */
  drivers: (keyof typeof VENDORS | 'iwarp')[];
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
    drivers: ['iwarp'],
    evidence: 'Run on siw: it forgets that a message was solicited, so whoever waits for one never wakes.',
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
  copiesPayloads: {
    drivers: ['mlx5'],
    evidence:
      "Read in the provider's poll: a small payload comes inside its completion, and the processor copies it to the address in the request.",
  },
} satisfies Record<string, QuirkRow>;

export type Quirks = Record<keyof typeof QUIRKS, boolean>;

/** Which rows hold for a device, and those as bits for the addon. */
export function quirksOf(vendorId: number, transport: DeviceInfo['transport']): { quirks: Quirks; bits: number } {
  const rows: [string, QuirkRow][] = Object.entries(QUIRKS);
  const holds = ({ drivers }: QuirkRow): boolean =>
    drivers.some((driver) => (driver === 'iwarp' ? transport === driver : VENDORS[driver] === vendorId));
  return {
    quirks: Object.fromEntries(rows.map(([name, row]) => [name, holds(row)])) as Quirks,
    bits: rows.reduce((bits, [, row]) => bits | (holds(row) ? (row.bit ?? 0) : 0), 0),
  };
}
