// Draws Node's cost beside C's as an SVG.
const { formatNumber } = require('./tables');

const [WIDTH, LABEL_WIDTH, BAR_WIDTH] = [780, 290, 370];
const [TITLE_HEIGHT, ROW_HEIGHT, BAR_HEIGHT, MARGIN] = [38, 22, 14, 16];
const COLORS = { c: '#9aa4ae', added: '#1f6feb', text: '#1f2328' };

const label = (x, y, words, extra = '') => `<text x="${x.toFixed(1)}" y="${y}" ${extra}>${words}</text>`;
const bar = (x, y, width, fill) =>
  `<rect x="${x.toFixed(1)}" y="${y}" width="${Math.max(width, 0).toFixed(1)}" height="${BAR_HEIGHT}" fill="${fill}"/>`;

/** With `relative`, each bar is in units of its own baseline. */
function panel({ title, rows, relative }, top) {
  const scaled = rows.map(({ value, baseline }) => (relative ? [value / baseline, 1] : [value, baseline]));
  const scale = BAR_WIDTH / Math.max(...scaled.map(([value]) => value));
  const shapes = scaled.flatMap(([value, baseline], index) => {
    const y = top + TITLE_HEIGHT + index * ROW_HEIGHT;
    const figure = relative ? `${value.toFixed(2)}×` : `C + ${formatNumber(value - baseline)}`;
    return [
      label(LABEL_WIDTH - 8, y + 11, rows[index].name, 'text-anchor="end"'),
      bar(LABEL_WIDTH, y, baseline * scale, COLORS.c),
      bar(LABEL_WIDTH + baseline * scale, y, (value - baseline) * scale, COLORS.added),
      label(LABEL_WIDTH + Math.max(value, baseline) * scale + 6, y + 11, figure),
    ];
  });
  return [label(MARGIN, top + 24, title, 'font-weight="bold" font-size="14"'), ...shapes];
}

function plot(panels) {
  const shapes = [];
  let top = 0;
  for (const each of panels) {
    shapes.push(...panel(each, top));
    top += TITLE_HEIGHT + each.rows.length * ROW_HEIGHT;
  }
  const legend = [
    [LABEL_WIDTH, COLORS.c, 'What C costs'],
    [LABEL_WIDTH + 140, COLORS.added, 'What the binding adds'],
  ].flatMap(([x, color, words]) => [bar(x, top + 12, BAR_HEIGHT, color), label(x + 20, top + 23, words)]);
  const size = `width="${WIDTH}" height="${top + 42}"`;
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" ${size} font-family="sans-serif" font-size="12" fill="${COLORS.text}">`,
    `<rect ${size} fill="white"/>`,
    ...shapes,
    ...legend,
    '</svg>\n',
  ].join('\n');
}

module.exports = { plot };
