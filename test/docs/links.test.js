// Runs in: unit
// Every link within the manual leads to a file that exists, and to a heading that it has.
const { existsSync, readFileSync } = require('node:fs');
const { dirname, join } = require('node:path');
const { GUIDES, proseOf, REFERENCE } = require('../helpers/manual');
const { ROOT } = require('../helpers/processes');

function linksOf(page) {
  const targets = [...proseOf(page).matchAll(/`[^`]*`|(?<!\\)\]\(([^)]*)\)/g)].map(([, target]) => target);
  return targets
    .filter((target) => target !== undefined && !/^https?:/.test(target))
    .map((target) => target.split('#'))
    .map(([path, anchor]) => ({ file: path === '' ? page : join(dirname(page), path), anchor }));
}

/** As GitHub makes them: a heading that repeats gets a number. */
function anchorsOf(page) {
  const prose = proseOf(page);
  const anchors = new Set();
  for (const [, heading] of prose.matchAll(/^#+ (.*)/gm)) {
    const words = heading.replace(/\]\(.*?\)/g, '').toLowerCase();
    const slug = words.replace(/[^\p{L}\p{N}_ -]/gu, '').replaceAll(' ', '-');
    let anchor = slug;
    for (let repeat = 1; anchors.has(anchor); repeat++) anchor = `${slug}-${repeat}`;
    anchors.add(anchor);
  }
  for (const [, id] of prose.matchAll(/<a id="(.*?)">/g)) anchors.add(id);
  return anchors;
}

const ANCHORS = new Map([...GUIDES, ...REFERENCE].map((page) => [page, anchorsOf(page)]));
const resolves = ({ file, anchor }) =>
  anchor === undefined ? existsSync(join(ROOT, file)) : ANCHORS.get(file)?.has(anchor);

test('every link and anchor resolves', () => {
  const links = [...ANCHORS.keys()].flatMap((page) => linksOf(page).map((link) => ({ page, ...link })));
  expect(links.length).toBeGreaterThan(500);
  const broken = links.filter((link) => !resolves(link));
  expect(broken.map(({ page, file, anchor = '' }) => `${page}: ${file}#${anchor}`)).toEqual([]);
});

test('the README lists every page', () => {
  const listed = linksOf('README.md').map(({ file }) => file);
  expect(GUIDES.filter((page) => page !== 'README.md' && !listed.includes(page))).toEqual([]);
});

test('Troubleshooting has every error code', () => {
  const codes = new Set(readFileSync(join(ROOT, 'lib/support/errors.ts'), 'utf8').match(/\bERR_[A-Z_]+/g));
  expect(codes.size).toBeGreaterThan(20);
  expect([...codes].filter((code) => !proseOf('docs/troubleshooting.md').includes(`\`${code}\``))).toEqual([]);
});
