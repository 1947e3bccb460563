// Jest's environment for Node, which also fails a file that passes but leaves something open.
const { TestEnvironment } = require('jest-environment-node');

/** What a file has closed may take this long to go, since a busy host can stall a guest for seconds. */
const CLOSING_LIMIT = 20_000;

/** What a failed file has left open stays in this process, and says nothing about the files after it. */
let hasFailed = false;

/** Resolves with whether the event loop ran out of work in time. Only that shows the addon's handles as well. */
async function runsOutOfWork(limit) {
  let settle;
  const settled = new Promise((resolve) => (settle = resolve));
  const onIdle = () => settle(true);
  const timer = setTimeout(settle, limit, false).unref();
  process.once('beforeExit', onIdle);
  // In a worker of jest, the channel to its parent is no test's handle.
  process.channel?.unref();
  const ranOut = await settled;
  process.channel?.ref();
  process.off('beforeExit', onIdle);
  clearTimeout(timer);
  return ranOut;
}

function describeLeak(limit) {
  const handles = process.report.getReport().libuv.filter((handle) => handle.is_active && handle.is_referenced);
  return new Error(
    `The tests passed, but left something open that still keeps the process alive after ${limit} ms.\n` +
      `Node has: ${process.getActiveResourcesInfo().join(', ')}. Its pipes include the standard streams.\n` +
      `The event loop has: ${handles.map(({ type }) => type).join(', ')}. A poll handle is the addon's.`,
  );
}

module.exports = class extends TestEnvironment {
  constructor(config, context) {
    super(config, context);
    this.closingLimit = config.projectConfig.testEnvironmentOptions.closingLimit ?? CLOSING_LIMIT;
  }

  async handleTestEvent(event, state) {
    if (event.name === 'test_done' && event.test.errors.length > 0) hasFailed = true;
    if (event.name !== 'run_finish') return;
    if (state.unhandledErrors.length > 0) hasFailed = true;
    if (hasFailed || (await runsOutOfWork(this.closingLimit))) return;
    hasFailed = true;
    state.unhandledErrors.push(describeLeak(this.closingLimit));
  }
};
