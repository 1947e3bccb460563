// Starts programs with Bun and Deno, whose paths the suite provides.
const { start } = require('../helpers/processes');

const { RDMA_VERBS_BUN: BUN, RDMA_VERBS_DENO: DENO } = process.env;
const env = { ...process.env, NO_COLOR: '1', DO_NOT_TRACK: '1', DENO_NO_UPDATE_CHECK: '1' };

const RUNTIMES = {
  Bun: (...words) => start(BUN, words, { env }),
  Deno: (...words) => start(DENO, ['run', '--allow-all', ...words], { env }),
};

/** The result of a program that printed this and then ended by itself. */
const printing = (stdout) => ({ status: 0, signal: null, stderr: '', stdout });

module.exports = { DENO, env, printing, RUNTIMES };
