// Prints the addon's sources: the one list that addon.gypi and CMakeLists.txt both read.
const { readdirSync } = require('node:fs');
const { join } = require('node:path');

for (const file of readdirSync(join(__dirname, '../native'), { recursive: true }).sort()) {
  if (file.endsWith('.cpp')) console.log(`native/${file}`);
}
