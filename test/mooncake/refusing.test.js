// Runs in: stand-in, siw
const { startScript } = require('../helpers/processes');

async function attempt(require) {
  await require('rdma-verbs/mooncake')
    .createEngine({ host: '127.0.0.1' })
    .catch(({ code, message }) => console.log(code, message));
}

test.each(process.env.RDMA_VERBS_DEVICE === 'siw0' ? ['siw'] : ['irdma-iwarp', 'efa'])(
  'an engine is refused at once on %s',
  async (card) => {
    const env = { ...process.env, ...(card !== 'siw' && require('../stand-in/profiles').variablesFor(card)) };
    expect((await startScript(attempt, {}, { env }).done).stdout).toMatch(/^ERR_RDMA_UNSUPPORTED .*iWARP or EFA/);
  },
);
