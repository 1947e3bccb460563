// A Valkey server with RDMA, which no packaged build has, built from Debian 13's source package into the cache.
// `node valkey.js` builds it if need be, and prints its path. It needs a Debian host with gcc, make, libibverbs-dev and
// librdmacm-dev. Debian's patches are left out, those for security too, so run it only in guests.
const { execFileSync } = require('node:child_process');
const { copyFileSync, mkdirSync, readdirSync, writeFileSync } = require('node:fs');
const { availableParallelism } = require('node:os');
const { join } = require('node:path');
const { Archive } = require('../../dist/vm/apt');
const { cached } = require('../../dist/vm/cache');
const { report, runProgram } = require('../../dist/vm/programs');
const { prepareTools } = require('../../dist/vm/tools');

const SUITE = 'trixie';
const DEBIAN_KEYS = '/usr/share/keyrings/debian-archive-keyring.gpg';
const PROGRAM = 'valkey-server';
/** Compiling is all the cost, so nothing is optimised or generated again, and there are no symbols or warnings. */
const QUICKLY = ['MALLOC=libc', 'OPTIMIZATION=-O0', 'LUA_DEBUG=yes', 'CFLAGS=-w -g0', 'DEBUG=', 'PYTHON='];

/** Returns the path of the source's tarball. The list of sources is read once, so it stays in the scratch folder. */
async function download(scratch) {
  const archive = await Archive.open();
  const [list, lists] = [join(scratch, 'sources.list'), join(scratch, 'lists')];
  writeFileSync(list, `deb-src [signed-by=${DEBIAN_KEYS}] ${await archive.mirror()} ${SUITE} main\n`);
  mkdirSync(join(lists, 'partial'), { recursive: true });
  const settings = {
    'Dir::Etc::SourceList': list,
    'Dir::Etc::SourceParts': '/dev/null',
    'Dir::State::Lists': lists,
    'Dir::Cache': scratch,
  };
  const apt = ['apt-get', ...archive.flags, ...Object.entries(settings).flatMap((pair) => ['-o', pair.join('=')])];
  await runProgram([...apt, 'update', '--error-on=any']);
  await runProgram([...apt, 'source', '--download-only', 'valkey'], { cwd: scratch });
  const tarball = readdirSync(scratch).find((name) => name.endsWith('.orig.tar.xz'));
  return join(scratch, tarball);
}

async function build(folder, scratch, tools) {
  const tarball = await download(scratch);
  report('building Valkey, which takes about half a minute');
  const tree = join(scratch, 'tree');
  mkdirSync(tree);
  await runProgram(['tar', '--use-compress-program=./xz', '-xf', tarball, '--strip-components=1', '-C', tree], {
    cwd: tools,
  });
  // Otherwise make preprocesses every file once more, to learn what to rebuild later.
  writeFileSync(join(tree, 'src/Makefile.dep'), '');
  const jobs = `--jobs=${availableParallelism()}`;
  await runProgram(['make', jobs, '-C', join(tree, 'src'), 'BUILD_RDMA=yes', ...QUICKLY, PROGRAM]);
  copyFileSync(join(tree, 'src', PROGRAM), join(folder, PROGRAM));
}

async function valkeyProgram() {
  const tools = await prepareTools();
  return join(await cached(`valkey-${SUITE}`, (folder, scratch) => build(folder, scratch, tools)), PROGRAM);
}

/** Builds the server if need be, which a guest cannot, and returns the variable that `startValkey` reads. */
function prepareValkey() {
  const path = execFileSync(process.execPath, [__filename], { encoding: 'utf8', stdio: ['ignore', 'pipe', 'inherit'] });
  return { RDMA_VERBS_VALKEY: path.trim() };
}

module.exports = { prepareValkey };

if (require.main === module) void valkeyProgram().then(console.log);
