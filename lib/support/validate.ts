import { inspect, types } from 'node:util';

export const MAX_UINT32 = 0xffff_ffff;
export const MAX_UINT64 = 2n ** 64n - 1n;
/** The longest delay that Node's timers take. */
export const MAX_DURATION = 2 ** 31 - 1;

function complaint(name: string, expected: string, value: unknown): string {
  const received = inspect(value, {
    depth: 0,
    maxArrayLength: 4,
    maxStringLength: 60,
    breakLength: Infinity,
    showProxy: true,
  });
  return `Expected ${name} to be ${expected}, but received ${received}`;
}

export function typeError(name: string, expected: string, value: unknown): TypeError {
  return new TypeError(complaint(name, expected, value));
}

export function rangeError(name: string, expected: string, value: unknown): RangeError {
  return new RangeError(complaint(name, expected, value));
}

export function integer(name: string, value: unknown, minimum: number, maximum = Number.MAX_SAFE_INTEGER): number {
  if (Number.isInteger(value) && (value as number) >= minimum && (value as number) <= maximum) return value as number;
  throw (typeof value === 'number' ? rangeError : typeError)(name, `an integer from ${minimum} to ${maximum}`, value);
}

export function uint64(name: string, value: unknown): bigint {
  if (typeof value === 'bigint' && value >= 0n && value <= MAX_UINT64) return value;
  throw (typeof value === 'bigint' ? rangeError : typeError)(name, 'a bigint from 0 to 2^64 - 1', value);
}

/** Reads an unsigned number as people type it: decimal or `0x`, in either case, with spaces around it. */
export function parseUnsigned(name: string, value: unknown, maximum: bigint | number): bigint {
  const expected = `a decimal or 0x number from 0 to ${maximum}`;
  const readable =
    typeof value === 'string' ? /^\s*(\d+|0x[\da-f]+)\s*$/i.test(value) : ['bigint', 'number'].includes(typeof value);
  if (!readable) throw typeError(name, expected, value);
  if (typeof value === 'number' && !Number.isSafeInteger(value)) throw rangeError(name, expected, value);
  const parsed = BigInt(value as string | number | bigint);
  if (parsed < 0n || parsed > maximum) throw rangeError(name, expected, value);
  return parsed;
}

export function duration(name: string, value: unknown, maximum = MAX_DURATION): number {
  if (typeof value === 'number' && value >= 0 && value <= maximum) return value;
  throw (typeof value === 'number' ? rangeError : typeError)(name, `from 0 to ${maximum} milliseconds`, value);
}

export function positiveDuration(name: string, value: unknown): number {
  if (value === 0) throw rangeError(name, 'more than 0 milliseconds', value);
  return duration(name, value);
}

/**
 * For a time that `node:net` takes too, such as that of `setTimeout`. Node cuts a longer one down to what its timers can
 * do, and its HTTP modules pass such values on from where nobody could catch an exception.
 */
export function clampedDuration(name: string, value: unknown): number {
  return duration(name, typeof value === 'number' ? Math.min(value, MAX_DURATION) : value);
}

/** The delay of `setKeepAlive`, which in Node never throws. What is no positive number gives 0, for "as it was". */
export function keepAliveDelay(value: unknown): number {
  const delay = Number(value);
  return delay > 0 ? clampedDuration('the delay', delay) : 0;
}

export function flag(name: string, value: unknown, fallback = false): boolean {
  if (value === undefined) return fallback;
  if (typeof value !== 'boolean') throw typeError(name, 'true or false', value);
  return value;
}

export function text(name: string, value: unknown): string {
  if (typeof value !== 'string' || value.trim() === '') throw typeError(name, 'a non-empty string', value);
  return value.trim();
}

/** Matches a name whatever its case and the spaces around it. */
export function oneOf<Choice extends string>(name: string, value: unknown, choices: readonly Choice[]): Choice {
  if (choices.includes(value as Choice)) return value as Choice;
  const wanted = typeof value === 'string' ? value.trim().toLowerCase() : undefined;
  const choice = choices.find((candidate) => candidate.toLowerCase() === wanted);
  if (choice === undefined) throw typeError(name, `one of ${choices.map((each) => `'${each}'`).join(', ')}`, value);
  return choice;
}

export function object<Value>(name: string, value: Value): Value & object {
  if (typeof value !== 'object' || value === null || Array.isArray(value)) throw typeError(name, 'an object', value);
  return value;
}

/**
 * Refuses a misspelt option, which would otherwise silently take its default. It returns a copy, so that each option is
 * read once, and no getter runs later, halfway through a change.
 */
export function knownOptions<Options>(value: Options, names: readonly string[]): Options & object {
  const unknown = Object.keys(object('options', value)).find((key) => !names.includes(key));
  if (unknown !== undefined) throw typeError('each option', `one of ${names.join(', ')}`, unknown);
  const copy: Record<string, unknown> = {};
  for (const name of names) {
    const option = (value as Record<string, unknown>)[name];
    if (option !== undefined) copy[name] = option;
  }
  return copy as Options & object;
}

export function optionalSignal(value: unknown): AbortSignal | undefined {
  if (value === undefined || value instanceof AbortSignal) return value;
  throw typeError('signal', 'an AbortSignal', value);
}

/** The bytes of any view, without a copy. */
export function bytesOf(name: string, value: unknown): Buffer {
  if (!types.isArrayBufferView(value)) throw typeError(name, 'a Buffer, typed array or DataView', value);
  return Buffer.from(value.buffer, value.byteOffset, value.byteLength);
}

/** The named options, without those that are absent. */
export function pick<Source extends object, Name extends keyof Source>(
  source: Source,
  names: readonly Name[],
): Pick<Source, Name> {
  const picked: Partial<Source> = {};
  for (const name of names) {
    const value = source[name];
    if (value !== undefined) picked[name] = value;
  }
  return picked as Pick<Source, Name>;
}

export function optionalListener(listener: unknown): void {
  if (listener !== undefined && typeof listener !== 'function') throw typeError('the callback', 'a function', listener);
}
