// Runs in: stand-in
const { startNode } = require('../helpers/processes');
const { variablesFor } = require('../stand-in/profiles');

async function run(...words) {
  const env = { ...process.env, ...variablesFor('roce') };
  const result = await startNode(['test/verbs/vectors.js', ...words], { env }).done;
  expect(result).toMatchObject({ status: 0, stderr: '' });
  return JSON.parse(result.stdout);
}

test("threads and a cluster's workers each take another completion vector, unless one is chosen", async () => {
  const { own, manual, chosen, threads, workers } = await run();
  expect([new Set([own, ...threads]).size, new Set([own, ...workers]).size]).toEqual([3, 3]);
  expect({ manual, chosen }).toEqual({ manual: own, chosen: [0, 5] });
});

test('unrelated processes spread over the completion vectors', async () => {
  // Five take the same one of the stand-in's 63 vectors by chance once in 15 million runs.
  const vectors = await Promise.all(Array.from({ length: 5 }, () => run('alone')));
  expect(new Set(vectors).size).toBeGreaterThan(1);
});
