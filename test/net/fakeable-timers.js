// The library keeps the real clocks, whatever a test fakes. In place of dist/support/timers, these follow the fakes.
const names = ['setTimeout', 'clearTimeout', 'setInterval', 'clearInterval'];

module.exports = {
  ...jest.requireActual('../../dist/support/timers'),
  ...Object.fromEntries(names.map((name) => [name, (...values) => globalThis[name](...values)])),
  nextTurn: async () => {},
};
