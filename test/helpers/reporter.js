// Jest's usual reporter, changed so that a run needs no --forceExit, which would hide what tests leave open.
const { DefaultReporter } = require('@jest/reporters');

/** Jest writes its summary and its file of results in this time. */
const LAST_WORDS = 1000;

module.exports = class extends DefaultReporter {
  /** The usual one starts a timer for its progress bar, which environment.js would take for a test's. */
  onRunStart() {}

  /** A failed test may never have reached the line that closes its connection. */
  onRunComplete(_, results) {
    super.onRunComplete();
    if (results.numFailedTestSuites > 0) setTimeout(() => process.exit(1), LAST_WORDS).unref();
  }
};
