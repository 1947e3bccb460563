// Writes the C++ view of lib/binding/layout.ts and of the table of operations, so that each is defined once.
const { readFileSync, writeFileSync } = require('node:fs');
const { join } = require('node:path');

const HEADER_PATH = join(__dirname, '../native/support/layout.h');

function operations() {
  const rows = Object.entries(require('../dist/verbs/requests').OPERATIONS);
  return rows.map(([name, { code }]) => [name[0].toUpperCase() + name.slice(1), code]);
}

function layoutHeader() {
  const source = readFileSync(join(__dirname, '../lib/binding/layout.ts'), 'utf8');
  const groups = [...source.matchAll(/const enum (\w+) \{(.*?)\n\}/gs)].map(([, group, body]) => {
    const members =
      group === 'Operation'
        ? operations()
        : [...body.matchAll(/^ {2}(\w+) = (\w+),$/gm)].map((match) => match.slice(1));
    const lines = members.map(([name, value]) => `  static constexpr size_t k${name} = ${value};\n`);
    return `struct ${group} {\n${lines.join('')}};\n`;
  });
  return [
    '// Generated from lib/binding/layout.ts by `npm run generate`.\n#pragma once\n',
    '#include <cstddef>\n',
    'namespace rdma {\n',
    ...groups,
    '}  // namespace rdma\n',
  ].join('\n');
}

if (require.main === module) writeFileSync(HEADER_PATH, layoutHeader());
module.exports = { HEADER_PATH, layoutHeader };
