// A key-value store whose clients fetch values by one-sided reads: after the handshake the server's CPU does nothing.
//
//   node key-value.js serve PORT KEY=VALUE...
//   node key-value.js get HOST PORT KEY...
//
// The table is open-addressed, and each slot holds a checksum, a length and "KEY=VALUE". A read can overlap an update,
// so a client reads again when the checksum is wrong.
const { createHash } = require('node:crypto');
const { connect, listen, RemoteMemory } = require('rdma-verbs');

const SLOTS = 256;
const SLOT_BYTES = 256;
const HEADER_BYTES = 6;
const READS_PER_SLOT = 10;

const hash = (data) => createHash('sha256').update(data).digest().readUInt32BE();
/** The offsets of the slots where a key may be, in order. */
const placesFor = (key) => Array.from({ length: SLOTS }, (_, step) => ((hash(key) + step) % SLOTS) * SLOT_BYTES);

/** Gives '' for an empty slot, and undefined for one that was caught in mid-update. */
function decode(slot) {
  const entry = slot.subarray(HEADER_BYTES, HEADER_BYTES + slot.readUInt16BE(4));
  return entry.length === 0 || hash(entry) === slot.readUInt32BE(0) ? entry.toString() : undefined;
}

function put(table, text) {
  const entry = Buffer.from(text);
  const [key] = text.split('=');
  const slot = placesFor(key)
    .map((offset) => table.subarray(offset, offset + SLOT_BYTES))
    .find((each) => decode(each) === '' || decode(each).startsWith(`${key}=`));
  if (!slot || entry.length > SLOT_BYTES - HEADER_BYTES) throw new Error(`There is no room for ${key}`);
  entry.copy(slot, HEADER_BYTES);
  slot.writeUInt16BE(entry.length, 4);
  slot.writeUInt32BE(hash(entry), 0);
}

async function serve(port, ...entries) {
  // Shared memory cannot be detached, so it is safe to open to peers.
  const table = Buffer.from(new SharedArrayBuffer(SLOTS * SLOT_BYTES));
  for (const entry of entries) put(table, entry);

  const listener = await listen({ port });
  console.log(`Serving on port ${listener.address().port}`);
  for await (const request of listener) {
    let region;
    request
      .accept({
        // Each client gets a key of its own, for reading only, which ends with its connection.
        prepare: ({ protectionDomain }) => (region = protectionDomain.register(table, { remoteRead: true })),
        privateData: () => region.remote().toBytes(),
      })
      .catch((error) => console.error(error.message));
  }
}

async function get(host, port, ...keys) {
  const connection = await connect({ host, port });
  const table = RemoteMemory.fromBytes(connection.peerPrivateData);
  // iWARP cards deliver a read's data as a remote write.
  const slot = connection.protectionDomain.allocate(SLOT_BYTES, {
    remoteWrite: connection.device.transport === 'iwarp',
  });

  async function readSlot(offset) {
    for (let reads = 0; reads < READS_PER_SLOT; reads++) {
      await connection.queuePair.read(slot, table.slice(offset, offset + SLOT_BYTES));
      const entry = decode(slot.buffer);
      if (entry !== undefined) return entry;
    }
    throw new Error('A slot stays corrupt');
  }

  async function find(key) {
    for (const offset of placesFor(key)) {
      const entry = await readSlot(offset);
      if (entry === '' || entry.startsWith(`${key}=`)) return entry;
    }
  }

  for (const key of keys) console.log((await find(key)) || `${key} is not there`);
  await connection.disconnect();
}

const [command, ...words] = process.argv.slice(2);
if (command === 'serve') serve(...words);
else if (command === 'get') get(...words);
else throw new Error('Usage: key-value.js serve PORT KEY=VALUE... | get HOST PORT KEY...');
