// Turns a section's rows into text.
const SECTIONS = require('./sections');

function formatNumber(value) {
  return value.toLocaleString(
    'en',
    Math.abs(value) < 100 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 0 },
  );
}

function cellsOf({ name, value, baseline, by, atMost, atLeast, valueAtMost, heapBytes }) {
  const figure = by === 'difference' ? value - baseline : value / baseline;
  const format = (number) =>
    by === 'difference' ? `${number < 0 ? '' : '+'}${formatNumber(number)}` : `${number.toFixed(2)}×`;
  const met = figure <= (atMost ?? Infinity) && figure >= (atLeast ?? -Infinity) && value <= (valueAtMost ?? Infinity);
  const limit = [
    atMost !== undefined && `≤ ${format(atMost)}`,
    atLeast !== undefined && `≥ ${format(atLeast)}`,
    valueAtMost !== undefined && `≤ ${formatNumber(valueAtMost)}`,
  ].find(Boolean);
  const target = limit === undefined ? '' : `${limit}: ${met ? 'met' : 'missed'}`;
  const garbage = by === 'difference' && heapBytes !== undefined ? `${Math.round(heapBytes)} B` : '';
  return [name, formatNumber(value), formatNumber(baseline), format(figure), target, garbage];
}

/** A Markdown table, aligned so that it also reads well in a terminal. Empty columns are left out. */
function tableOf(name, rows) {
  const body = rows.map(cellsOf);
  const lines = [['Work', ...SECTIONS[name].columns, 'Result', 'Target', 'Garbage'], ...body].map((cells) =>
    cells.filter((_, column) => body.some((row) => row[column] !== '')),
  );
  const widths = lines[0].map((_, column) => Math.max(...lines.map((cells) => cells[column].length)));
  lines.splice(
    1,
    0,
    widths.map((width) => '-'.repeat(width)),
  );
  return lines.map((cells) => `| ${cells.map((cell, column) => cell.padEnd(widths[column])).join(' | ')} |`).join('\n');
}

module.exports = { tableOf };
