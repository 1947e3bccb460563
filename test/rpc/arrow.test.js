// Runs in: simulated, rxe (--all)
const arrow = require('apache-arrow');
const { ADDRESS: host } = require('../helpers/drivers');
const { useRpc } = require('./peers');

const lab = useRpc({ host });
const BUFFERS = ['nullBitmap', 'valueOffsets', 'values'];

test("an Arrow table's columns move in one transfer, from where they are", async () => {
  const rows = Array.from({ length: 20_000 }, (_, row) => row);
  const table = new arrow.Table({
    id: arrow.vectorFromArray(rows.map(BigInt), new arrow.Int64()),
    score: arrow.vectorFromArray(
      rows.map((row) => (row % 7 === 0 ? null : row / 4)),
      new arrow.Float32(),
    ),
    name: arrow.vectorFromArray(
      rows.map((row) => `row ${row}`),
      new arrow.Utf8(),
    ),
  });
  // Each buffer gets a place that is a multiple of 64, as Arrow likes.
  const ranges = [];
  let end = 0;
  const columns = table.schema.fields.map(({ name, type }) => {
    const [data] = table.getChild(name).data;
    const places = BUFFERS.filter((buffer) => data[buffer]?.length > 0).map((buffer) => {
      const [local, offset] = [data[buffer], end];
      ranges.push({ local, offset });
      end += Math.ceil(local.byteLength / 64) * 64;
      return { buffer, offset, length: local.length, View: local.constructor };
    });
    return { name, type, nullCount: data.nullCount, places };
  });

  const { client, served } = await lab.pair();
  const memory = await lab.zeros(end);
  const lease = await served.lend(memory, { write: true });
  await client.write(lease.token, { ranges });
  await lease.revoke();

  const vectors = columns.map(({ name, type, nullCount, places }) => {
    const views = places.map(({ buffer, offset, length, View }) => [
      buffer === 'values' ? 'data' : buffer,
      new View(memory.buffer.buffer, offset, length),
    ]);
    return [
      name,
      arrow.makeVector(arrow.makeData({ type, length: rows.length, nullCount, ...Object.fromEntries(views) })),
    ];
  });
  const rowsOf = (of) => of.toArray().map((row) => Object.values(row.toJSON()).join());
  expect(ranges.length).toBeGreaterThanOrEqual(5);
  expect(rowsOf(new arrow.Table(Object.fromEntries(vectors))).join('\n')).toBe(rowsOf(table).join('\n'));
});
