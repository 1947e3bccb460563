import { readFileSync } from 'node:fs';
import { join } from 'node:path';

/** The version of every JSON report. Fields may be added under it; none is removed or changes meaning. */
const SCHEMA_VERSION = 1;

export const { version: VERSION } = JSON.parse(readFileSync(join(__dirname, '../../../package.json'), 'utf8')) as {
  version: string;
};

export function toJson(report: object, indent = 0, rewrite = (_: string, text: string): string => text): string {
  const replace = (key: string, value: unknown): unknown => {
    if (typeof value === 'bigint') return String(value);
    return typeof value === 'string' ? rewrite(key, value) : value;
  };
  return JSON.stringify({ schemaVersion: SCHEMA_VERSION, ...report }, replace, indent);
}

/** Prints a report on one line, so that a stream of them is JSON Lines. */
export function printJson(report: object): void {
  console.log(toJson(report));
}

/** Prints rows in aligned columns. */
export function printTable(rows: readonly (readonly (string | number | bigint)[])[], indent = ''): void {
  const cells = rows.map((row) => row.map(String));
  const width = (column: number): number => Math.max(...cells.map((row) => row[column]?.length ?? 0));
  for (const row of cells) {
    console.log((indent + row.map((cell, column) => cell.padEnd(width(column))).join('  ')).trimEnd());
  }
}
