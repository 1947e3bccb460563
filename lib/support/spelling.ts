import { object, typeError } from './validate';

/** Whether one letter added, dropped, changed or swapped with its neighbour makes one word the other. */
function isWithinOneEdit(first: string, second: string): boolean {
  let same = 0;
  while (same < first.length && first[same] === second[same]) same++;
  const [a, b] = [first.slice(same), second.slice(same)];
  const swapped = a[0] === b[1] && a[1] === b[0] && a.slice(2) === b.slice(2);
  return swapped || a.slice(1) === b.slice(1) || a.slice(1) === b || a === b.slice(1);
}

/**
 * Like `knownOptions`, for where libraries pass all of their own options along. It ignores an unknown one, unless that
 * looks like a misspelling and is not among `foreign`. Null counts as absent.
 */
export function optionsAmong<Options>(
  value: Options,
  names: readonly string[],
  foreign: readonly string[],
): Options & object {
  for (const key of Object.keys(object('options', value))) {
    if (names.includes(key) || foreign.includes(key)) continue;
    const meant = names.find((name) => isWithinOneEdit(name.toLowerCase(), key.toLowerCase()));
    if (meant !== undefined) throw typeError(`the option ${meant}`, 'spelt so', key);
  }
  const entries = names.map((name) => [name, (value as Record<string, unknown>)[name]]);
  return Object.fromEntries(entries.filter(([, option]) => option !== undefined && option !== null));
}
