// An ordinary node:http server and client, over RDMA.
//   npx rdma-verbs vm -- node examples/http.js
const { once } = require('node:events');
const http = require('node:http');
const { text } = require('node:stream/consumers');
const { Agent, serve } = require('rdma-verbs/net');

async function main() {
  const host = process.env.RDMA_VERBS_ADDRESS ?? 'localhost';
  const server = http.createServer((request, response) => response.end(`You asked for ${request.url}`));
  await serve(server, { host });

  const agent = new Agent({ keepAlive: true });
  for (const path of ['/first', '/second']) {
    const request = http.get({ host, port: server.address().port, path, agent });
    const [response] = await once(request, 'response');
    console.log(`${await text(response)}, on a ${request.reusedSocket ? 'reused' : 'new'} socket`);
  }

  agent.destroy();
  server.close();
}

main();
