// Puts a binary for this platform in prebuilds/, for `npm pack`.
const { rmSync } = require('node:fs');
const { join } = require('node:path');
const prebuildify = require('prebuildify');

const ROOT = join(__dirname, '..');

rmSync(join(ROOT, 'prebuilds'), { recursive: true, force: true });
process.env.JOBS ??= 'max';
const targets = [{ runtime: 'node', target: process.versions.node }];
// `npm pack --json` owns standard output.
prebuildify({ cwd: ROOT, napi: true, strip: true, tagLibc: true, quiet: true, targets }, (error) => {
  if (error) throw new Error(`${error.message}. Run \`npm run build\` to see why.`);
});
