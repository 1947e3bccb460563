const { createHash, randomBytes, randomInt } = require('node:crypto');
const { once } = require('node:events');
const { Readable } = require('node:stream');

/** Pipes `length` bytes in chunks of 1 byte to 512 KiB while it reads to the end, and gives both hashes. */
async function exchangeRandom(socket, length) {
  const pool = randomBytes(1024 * 1024);
  const [sent, received] = [createHash('md5'), createHash('md5')];
  function* chunks() {
    for (let left = length; left > 0;) {
      const start = randomInt(pool.length / 2);
      const chunk = pool.subarray(start, start + Math.min(left, 1 + randomInt(2 ** randomInt(20))));
      left -= chunk.length;
      sent.update(chunk);
      yield chunk;
    }
  }
  Readable.from(chunks()).pipe(socket);
  socket.on('data', (chunk) => received.update(chunk));
  await Promise.all([once(socket, 'end'), once(socket, 'finish')]);
  return { sent: sent.digest('hex'), received: received.digest('hex'), bytesRead: socket.bytesRead };
}

module.exports = { exchangeRandom };
