// Streams the tokens of a made-up model. Usage: node worker.js PORT [TRANSPORT]
const { setTimeout: delay } = require('node:timers/promises');
const { listen } = require('rdma-verbs/rpc');

const [port, transport] = process.argv.slice(2);

async function* generate({ prompt }, { signal }) {
  try {
    for (const word of prompt.split(' ')) yield await delay(10, `${word.toUpperCase()} `, { signal });
  } finally {
    console.log(signal.aborted ? `Stopped: ${signal.reason.code}` : 'Finished');
  }
}

listen({ port, transport, methods: { generate } }).then((server) => {
  console.log(`Working on port ${server.address().port}`);
  // The answers that are under way finish, and the gateway sends new prompts to the other workers.
  process.once('SIGTERM', () => server.close());
});
