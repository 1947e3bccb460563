// Runs in: runtimes-stand-in
// What keeps a process of Bun or Deno alive, and how it ends. No driver decides that.
const { printing, RUNTIMES } = require('./runtimes');

describe.each(Object.entries(RUNTIMES))('on %s', (_, run) => {
  test.each([
    ['process.exit in mid-traffic ends it', 'exit'],
    ['workers share the device, and one can be terminated or exit in mid-traffic', 'workers'],
    ['child processes disturb no traffic', 'children'],
    ['an aborted receive no longer keeps it alive', 'abort'],
    ['pending work keeps it alive, and unreferenced objects do not', 'unref'],
  ])('%s', async (_, ending) => {
    expect(await run('test/binding/traffic.js', ending).done).toEqual({ ...printing(''), status: 7 });
  });

  test('no way of taking a buffer from work in flight does harm, and only plain ones come off', async () => {
    expect(await run('test/binding/detach.js').done).toEqual(printing(expect.stringContaining('"exposed"')));
  });
});
