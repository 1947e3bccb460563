// Reads the manual's pages.
const { readdirSync, readFileSync } = require('node:fs');
const { join } = require('node:path');
const { ROOT } = require('./processes');

const FENCED = /^ *```(\w*)\n(.*?)^ *```$/gms;

const pagesIn = (folder) =>
  readdirSync(join(ROOT, folder))
    .filter((name) => name.endsWith('.md'))
    .map((name) => `${folder}/${name}`);

/** The pages that are written, and not generated. */
const GUIDES = ['README.md', ...pagesIn('docs')];
const REFERENCE = pagesIn('docs/reference');

const read = (page) => readFileSync(join(ROOT, page), 'utf8');
const blocksOf = (page) => [...read(page).matchAll(FENCED)].map(([, language, code]) => ({ language, code }));
const codeOf = (page, wanted) => blocksOf(page).flatMap(({ language, code }) => (language === wanted ? [code] : []));
const proseOf = (page) => read(page).replace(FENCED, '');

/** What an example says that it prints, in the comment after each `console.log`. */
const promisedOutput = (code) => [...code.matchAll(/console\.log\(.*; \/\/ (.*\n)/g)].map(([, line]) => line).join('');

module.exports = { blocksOf, codeOf, GUIDES, promisedOutput, proseOf, REFERENCE };
