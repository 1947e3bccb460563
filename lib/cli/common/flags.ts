import { InvalidArgumentError } from 'commander';
import { integer, MAX_DURATION, parseUnsigned, rangeError } from '../../support';

/** Turns a reader's complaint into a usage error that names the flag. */
export function flagParser<Value>(read: (written: string) => Value): (written: string) => Value {
  return (written) => {
    try {
      return read(written);
    } catch (error) {
      throw new InvalidArgumentError(`${(error as Error).message}.`);
    }
  };
}

export function integerFlag(minimum: number, maximum = Number.MAX_SAFE_INTEGER): (written: string) => number {
  return flagParser((written) => integer('it', Number(parseUnsigned('it', written, maximum)), minimum, maximum));
}

/** Flags take seconds; the library takes milliseconds. */
export const secondsFlag = flagParser((written) => {
  const seconds = Number(written);
  if (!(seconds > 0 && seconds * 1000 <= MAX_DURATION)) throw rangeError('it', 'a positive number of seconds', written);
  return seconds;
});

/** Reads 4096, 0x1000, 4K, 4kB or 4 KiB. */
export function bytesFrom(written: string, maximum: number, minimum = 1): number {
  const [, digits, unit = ' '] = /^\s*(0x[\da-f]+|\d+)\s*(?:([kmg])i?)?b?\s*$/i.exec(written) ?? [];
  if (digits === undefined) throw rangeError('it', 'a number of bytes, such as 4096, 0x1000 or 64K', written);
  return integer(
    'it',
    Number(parseUnsigned('it', digits, maximum)) * 1024 ** ' kmg'.indexOf(unit.toLowerCase()),
    minimum,
    maximum,
  );
}
