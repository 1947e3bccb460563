// `node test/stand-in/run.js [--profile NAME] COMMAND...`: runs a command on this host, with the stand-in as its card.
const { spawnSync } = require('node:child_process');
const { buildBench } = require('../../scripts/bench/build');
const { runScript } = require('../../scripts/setup');
const { variablesFor } = require('./profiles');

runScript((words) => {
  const [profile, program, ...rest] = words[0] === '--profile' ? words.slice(1) : ['roce', ...words];
  if (program === undefined) throw new Error('Give a command, such as: node examples/http.js');
  const env = { ...process.env, ...variablesFor(profile) };
  buildBench();
  const { error, status } = spawnSync(program, rest, { env, stdio: 'inherit' });
  if (error) throw error;
  return status ?? 1;
});
