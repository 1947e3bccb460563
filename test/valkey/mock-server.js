// The server's side of Valkey's RDMA protocol, on the public verbs. It knows no RESP, and breaks the rules on request.
const { EventEmitter } = require('node:events');
const { listen, RemoteMemory } = require('rdma-verbs');
const { nextRequest } = require('../helpers/device');
const { ADDRESS } = require('../helpers/drivers');

const MESSAGE_BYTES = 32;
/** Twice what Valkey has, so that a test can count a client that sends too much. */
const RECEIVES = 2048;
const [FEATURES, KEEP_ALIVE, ANNOUNCEMENT] = [0, 2, 3];

function message(opcode, { address = 0n, length = 0, key = 0 } = {}) {
  const bytes = Buffer.alloc(MESSAGE_BYTES);
  bytes.writeUInt16BE(opcode);
  bytes.writeBigUInt64BE(address, 16);
  bytes.writeUInt32BE(length, 24);
  bytes.writeUInt32BE(key, 28);
  return bytes;
}

/** One accepted client. It emits `data` for each write, and `announcement` for each of the client's. */
class MockPeer extends EventEmitter {
  /** What each of the client's writes held. */
  writes = [];
  /** The lengths that the client has announced. */
  announcements = [];
  /** While the server is busy, the receives that it has not looked at. */
  unhandled = undefined;
  #filled = 0;
  #written = 0;

  prepare({ protectionDomain, queuePair }, bufferBytes) {
    Object.assign(this, { protectionDomain, queuePair });
    this.buffer = protectionDomain.allocate(bufferBytes, { remoteWrite: true });
    const slots = protectionDomain.allocate(RECEIVES * MESSAGE_BYTES);
    for (let at = 0; at < slots.length; at += MESSAGE_BYTES) this.#receive(slots, at);
  }

  get received() {
    return Buffer.concat(this.writes);
  }

  pause() {
    this.unhandled = [];
  }

  resume() {
    const { unhandled } = this;
    this.unhandled = undefined;
    for (const handle of unhandled) handle();
  }

  send(bytes) {
    return this.#post(bytes, (source) => this.queuePair.send(source));
  }

  announce(changes) {
    const { address, length, key } = this.buffer.remote();
    return this.send(message(ANNOUNCEMENT, { address, length, key, ...changes }));
  }

  /** One write at the next offset. With `count` null it is a plain one. */
  writeOnce(bytes, count = bytes.length) {
    const target = this.target.slice(this.#written, (this.#written += bytes.length));
    return this.#post(bytes, (source) => this.queuePair.write(source, target, { immediate: count ?? undefined }));
  }

  /** Writes as the protocol says, and waits whenever the client's buffer is full. */
  async write(data) {
    for (let rest = Buffer.from(data); rest.length > 0;) {
      const room = (this.target?.length ?? 0) - this.#written;
      if (room === 0) await new Promise((resolve) => this.once('announcement', resolve));
      else await this.writeOnce(rest.subarray(0, room));
      rest = rest.subarray(room);
    }
  }

  /** A test judges by what the client sees, so a request may fail because the client has left. */
  async #post(bytes, post) {
    if (this.queuePair.closed) return;
    const source = this.protectionDomain.allocate(bytes.length + 1);
    bytes.copy(source.buffer);
    await post(source.slice(0, bytes.length)).catch(() => {});
    source.close();
  }

  #receive(slots, at) {
    const onReceived = (received) => {
      const handle = () => {
        this.#handle(received, slots.buffer.subarray(at, at + MESSAGE_BYTES));
        if (!this.queuePair.closed) this.#receive(slots, at);
      };
      return this.unhandled ? this.unhandled.push(handle) : handle();
    };
    this.queuePair.receive(slots.slice(at, at + MESSAGE_BYTES)).then(onReceived, () => {});
  }

  #handle({ immediate }, bytes) {
    if (immediate !== undefined) return this.#take(immediate);
    if (bytes.readUInt16BE() === FEATURES) return void this.send(message(FEATURES));
    expect(bytes.readUInt16BE()).toBe(ANNOUNCEMENT);
    expect(this.#written).toBe(this.target?.length ?? 0);
    const [address, length, key] = [bytes.readBigUInt64BE(16), bytes.readUInt32BE(24), bytes.readUInt32BE(28)];
    this.target = new RemoteMemory({ address, length, key });
    this.#written = 0;
    this.announcements.push(length);
    this.emit('announcement');
  }

  #take(count) {
    const chunk = Buffer.from(this.buffer.buffer.subarray(this.#filled, (this.#filled += count)));
    this.writes.push(chunk);
    if (this.#filled === this.buffer.length) {
      this.#filled = 0;
      void this.announce();
    }
    this.emit('data', chunk);
  }
}

/** Gives each test a listener at `address`, and closes it and its connections afterwards. */
function useMockValkey() {
  const opened = [];
  const mock = {
    async accept({ bufferBytes = 65_536, announce = true } = {}) {
      const peer = new MockPeer();
      const request = await nextRequest(mock.listener);
      const prepare = (preparation) => peer.prepare(preparation, bufferBytes);
      opened.push((peer.connection = await request.accept({ receiveDepth: RECEIVES, prepare })));
      if (announce) void peer.announce();
      return peer;
    },
    async listen(port = 0) {
      opened.push((mock.listener = await listen({ host: ADDRESS, port })));
      mock.address = { host: ADDRESS, port: mock.listener.address().port };
    },
  };
  beforeEach(() => mock.listen());
  afterEach(() => opened.splice(0).forEach((each) => each.close()));
  return mock;
}

module.exports = { FEATURES, KEEP_ALIVE, message, useMockValkey };
