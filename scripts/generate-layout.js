// Writes the C++ view of lib/binding/layout.ts, so that the layout is defined once.
const { readFileSync, writeFileSync } = require('node:fs');
const { join } = require('node:path');

const HEADER_PATH = join(__dirname, '../native/support/layout.h');

function layoutHeader() {
  const source = readFileSync(join(__dirname, '../lib/binding/layout.ts'), 'utf8');
  const groups = [...source.matchAll(/const enum (\w+) \{(.*?)\n\}/gs)].map(([, group, body]) => {
    const members = [...body.matchAll(/^ {2}(\w+) = (\w+),$/gm)];
    const lines = members.map(([, name, value]) => `  static constexpr size_t k${name} = ${value};\n`);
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
