// Runs in: runtimes-rxe
// The examples on Bun and Deno, on Soft-RoCE.
const { readFileSync, writeFileSync } = require('node:fs');
const { join } = require('node:path');
const { ADDRESS } = require('../helpers/drivers');
const { ROOT, start } = require('../helpers/processes');
const { DENO, env, printing, RUNTIMES } = require('./runtimes');

const GUIDE = readFileSync(join(ROOT, 'docs/runtimes.md'), 'utf8');

describe.each(Object.entries(RUNTIMES))('on %s', (_, run) => {
  /** Gives a client the port of a server that runs in another process. */
  async function against(serverWords, client) {
    const server = run(...serverWords);
    try {
      return await client((await server.printed(/port (\d+)\n/))[1]).done;
    } finally {
      server.child.kill();
    }
  }

  test('verbs: a write arrives', async () => {
    expect(await run('examples/hello.mjs').done).toEqual(printing('Hello, RDMA\n'));
  });

  test('connections: the tour sends, writes, reads and adds', async () => {
    expect(await run('examples/tour.js').done).toEqual(printing(expect.stringMatching(/(all checked.*){4}/s)));
  });

  test('connections: a key-value client reads from another process', async () => {
    const example = 'examples/key-value.js';
    const result = await against([example, 'serve', '0', 'colour=red'], (port) =>
      run(example, 'get', ADDRESS, port, 'colour'),
    );
    expect(result).toEqual(printing('colour=red\n'));
  });

  test.each([
    ['echo', 0, 'Hello over RDMA\n'],
    ['node:http server', 1, 'You asked for /page\n'],
  ])("sockets: the manual's %s runs", async (_, index, output) => {
    // Inside the package, so that it finds the package by name.
    const path = join(ROOT, `build/runtimes-${index}.mjs`);
    writeFileSync(path, [...GUIDE.matchAll(/```js\n(.*?)```/gs)][index][1]);
    expect(await run(path).done).toEqual(printing(output));
  });

  test('calls and transfers: the block store serves another process', async () => {
    const result = await against(['examples/block-store/server.mts', '0'], (port) =>
      run('examples/block-store/client.mts', ADDRESS, port),
    );
    expect(result).toEqual(printing('blue blue blue \nred red red red\n'));
  });
});

test('on Deno, serve gives a node:http server an RDMA port', async () => {
  const { stdout, status } = await start(DENO, ['run', '--allow-all', 'examples/http.js'], { env }).done;
  expect([status, stdout]).toEqual([0, expect.stringMatching(/first, on a new.*\n.*second, on a reused/)]);
});

test('on Deno with fewer permissions, the reason names the flag', async () => {
  const { status, stderr } = await start(DENO, ['run', '--allow-read', 'examples/hello.mjs'], { env }).done;
  expect([status, stderr]).toEqual([1, expect.stringMatching(/RdmaError: On Deno, RDMA needs --allow-all/)]);
});
