// Draws rows of labelled bars as SVG.

export interface Bar {
  /** What it is of. Bars of one series have one colour. */
  series: string;
  value: number;
  text: string;
}

export interface Chart {
  title: string;
  /** One for each column. */
  headings: string[];
  /** Each has the bars of each column. Bars that share a cell are scaled to the longest, and one that is alone to its column. */
  rows: { label: string; cells: Bar[][] }[];
}

const [MARGIN, CHARACTER_WIDTH, BAR_WIDTH, BAR_HEIGHT, ROW_GAP] = [16, 7, 170, 15, 10];
const COLORS = ['#1f6feb', '#8c959f', '#d4760a', '#8250df', '#1a7f37'];

const escape = (words: string): string =>
  words.replace(/[^ -~µ×]|[<>&"']/gu, (letter) => (letter < ' ' ? ' ' : `&#${letter.codePointAt(0)};`));
const widthOf = (texts: string[]): number => CHARACTER_WIDTH * Math.max(0, ...texts.map(({ length }) => length));
const label = (x: number, y: number, words: string, style = ''): string =>
  `<text x="${x.toFixed(1)}" y="${y}"${style}>${escape(words)}</text>`;
const box = (x: number, y: number, width: number, color: string): string =>
  `<rect x="${x}" y="${y}" width="${width.toFixed(1)}" height="${BAR_HEIGHT - 2}" fill="${color}"/>`;

export function drawChart({ title, headings, rows }: Chart): string {
  const columns = headings.map((_, column) => rows.flatMap(({ cells }) => cells[column]));
  const series = [...new Set(columns.flat().map((bar) => bar.series))];
  const colorOf = (name: string): string => COLORS[series.indexOf(name) % COLORS.length];
  const lefts = [2 * MARGIN + widthOf(rows.map((row) => row.label))];
  columns.forEach((bars, column) => {
    const width = Math.max(BAR_WIDTH + widthOf(bars.map(({ text }) => text)), widthOf([headings[column]]));
    lefts.push(lefts[column] + width + MARGIN);
  });
  const shapes = [label(MARGIN, 26, title, ' font-size="14" font-weight="bold"')];
  shapes.push(...headings.map((heading, column) => label(lefts[column], 52, heading, ' font-weight="bold"')));
  let top = 62;
  for (const row of rows) {
    shapes.push(label(MARGIN, top + 11, row.label));
    row.cells.forEach((bars, column) => {
      const rivals =
        bars.length > 1 ? bars : rows.flatMap(({ cells }) => (cells[column].length === 1 ? cells[column] : []));
      const longest = Math.max(...rivals.map(({ value }) => value));
      bars.forEach(({ series: name, value, text }, index) => {
        const [y, width] = [top + index * BAR_HEIGHT, Math.max(BAR_WIDTH * (value / longest || 0), 1)];
        shapes.push(box(lefts[column], y, width, colorOf(name)), label(lefts[column] + width + 5, y + 11, text));
      });
    });
    top += BAR_HEIGHT * Math.max(...row.cells.map(({ length }) => length)) + ROW_GAP;
  }
  let left = MARGIN;
  for (const name of series) {
    shapes.push(box(left, top + 4, BAR_HEIGHT, colorOf(name)), label(left + BAR_HEIGHT + 5, top + 15, name));
    left += BAR_HEIGHT + widthOf([name]) + 2 * MARGIN;
  }
  const width = Math.max(lefts[headings.length], left, 1.15 * widthOf([title]) + 2 * MARGIN);
  const size = `width="${Math.ceil(width)}" height="${top + 2 * MARGIN}"`;
  const opening = `<svg xmlns="http://www.w3.org/2000/svg" ${size} font-family="sans-serif" font-size="12" fill="#1f2328">`;
  return [opening, `<rect ${size} fill="white"/>`, ...shapes, '</svg>\n'].join('\n');
}
