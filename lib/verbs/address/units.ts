import { duration, rangeError } from '../../support';

// Conversions between InfiniBand's codes and real units.

const MTU_BYTES = [256, 512, 1024, 2048, 4096];

export function mtuBytesOf(code: number): number {
  return MTU_BYTES[code - 1] ?? 0;
}

export function mtuCodeOf(name: string, bytes: unknown): number {
  const index = MTU_BYTES.indexOf(bytes as number);
  if (index < 0) throw rangeError(name, `one of ${MTU_BYTES.join(', ')}`, bytes);
  return index + 1;
}

/** Gigabits per second, from code 2 on. */
const RATES = [2.5, 10, 30, 5, 20, 40, 60, 80, 120, 14, 56, 112, 168, 25, 100, 200, 300, 28, 50, 400, 600, 800, 1200];

export function rateOf(code: number): number | undefined {
  return RATES[code - 2];
}

/** 0 stands for the port's own rate. */
export function rateCodeOf(name: string, gigabitsPerSecond: number | undefined): number {
  if (gigabitsPerSecond === undefined) return 0;
  const index = RATES.indexOf(gigabitsPerSecond);
  if (index < 0) throw rangeError(name, `one of ${RATES.toSorted((a, b) => a - b).join(', ')}`, gigabitsPerSecond);
  return index + 2;
}

/** ACK timeouts and packet lifetimes are 4.096 µs times a power of two. */
export function timeOf(exponent: number): number {
  return 0.004096 * 2 ** exponent;
}

/** Rounds up. The code 0, which means waiting for ever, is given only for `Infinity`. */
export function ackTimeoutCodeOf(milliseconds: number): number {
  if (milliseconds === Infinity) return 0;
  return Math.max(1, Math.ceil(Math.log2(duration('ackTimeout', milliseconds, timeOf(31)) / timeOf(0))));
}

/** The delay that a receiver with no buffer asks for. Code 0 is the longest, and follows 31. */
export function receiverNotReadyDelayOf(code: number): number {
  const step = code === 0 ? 32 : code;
  if (step === 1) return 0.01;
  return ((step % 2 === 0 ? 2 : 3) * 2 ** (Math.floor(step / 2) - 1)) / 100;
}

export function receiverNotReadyCodeOf(milliseconds: number): number {
  duration('receiverNotReadyDelay', milliseconds, receiverNotReadyDelayOf(0));
  let step = 1;
  while (receiverNotReadyDelayOf(step) < milliseconds) step++;
  return step % 32;
}
