// `npm test [-- [--all] [SUITE...] [-- JEST_ARGUMENT...]]`: sets up, then runs the suites of suites.js.
const { readChoice, runSuites } = require('./run-suites');
const { runScript, setup } = require('./setup');

runScript(async (words) => {
  const { names, packages, options } = readChoice(words);
  setup(...packages);
  return (await runSuites(names, options)) ? 0 : 1;
});
