/** The version of every JSON report. Fields may be added under it; none is removed or changes meaning. */
const SCHEMA_VERSION = 1;

/** Prints a report on one line, so that a stream of them is JSON Lines. */
export function printJson(report: object): void {
  const withBigints = (_: string, value: unknown): unknown => (typeof value === 'bigint' ? String(value) : value);
  console.log(JSON.stringify({ schemaVersion: SCHEMA_VERSION, ...report }, withBigints));
}

/** Prints rows in aligned columns. */
export function printTable(rows: readonly (readonly (string | number | bigint)[])[], indent = ''): void {
  const cells = rows.map((row) => row.map(String));
  const width = (column: number): number => Math.max(...cells.map((row) => row[column]?.length ?? 0));
  for (const row of cells) {
    console.log((indent + row.map((cell, column) => cell.padEnd(width(column))).join('  ')).trimEnd());
  }
}
