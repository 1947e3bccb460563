// HTTP in front of workers. Usage: node gateway.js PORT HOST:PORT,HOST:PORT [TRANSPORT]
//   curl -N 'localhost:8080/?prompt=hello+there&timeout=5000'
const http = require('node:http');
const { pipeline } = require('node:stream/promises');
const { connectPool } = require('rdma-verbs/rpc');

const [port, workers, transport] = process.argv.slice(2);
const servers = workers.split(',').map((worker) => {
  const [host, port] = worker.split(':');
  return { host, port };
});
const pool = connectPool({ servers, transport });
pool.on('peer', () => console.log(`Workers: ${pool.peers.length}`));

const STATUSES = { ETIMEDOUT: 504, RangeError: 400, TypeError: 400 };

async function answer(request, response) {
  const query = new URL(request.url, 'http://gateway').searchParams;
  const left = new AbortController();
  response.on('close', () => left.abort());
  const options = { timeout: Number(query.get('timeout') ?? 30_000), signal: left.signal };
  const tokens = pool.stream('generate', { prompt: query.get('prompt') ?? '' }, options);
  // Until the first token, a failure can still have its own status.
  response.write((await tokens.next()).value ?? '');
  // After it, a failure cuts the response, so that the client cannot take it for whole.
  await pipeline(tokens, response);
}

const server = http.createServer((request, response) =>
  answer(request, response).catch((error) => {
    if (!response.headersSent)
      response.writeHead(STATUSES[error.code] ?? STATUSES[error.name] ?? 502).end(error.message);
  }),
);
server.listen(Number(port), () => console.log(`Serving on port ${server.address().port}`));
