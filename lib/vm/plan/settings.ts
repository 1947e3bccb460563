export const DRIVERS = ['rxe', 'siw'] as const;
export type Driver = (typeof DRIVERS)[number];

/** One run, as the command line describes it. */
export interface Settings {
  command: string[];
  kernel?: string;
  suite?: string;
  drivers: Driver[];
  writable: string[];
  user?: string;
  memlockBytes?: number;
  cpus: number;
  memoryMebibytes: number;
  countInstructions: boolean;
  timeoutSeconds?: number;
  guests: number;
  lossPercent?: number;
  delaySeconds?: number;
  reorderPercent?: number;
  allowGuestLoss: boolean;
}
