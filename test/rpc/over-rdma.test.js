// Runs in: simulated, rxe, siw
const { ADDRESS, driver } = require('../helpers/drivers');
const { SETUP } = require('../helpers/with-setup');
const describeBehaviour = require('./behaviour');

// Processes are slow to start in a guest, so `npm test` does that on one driver.
const secondProcess = !driver.standIn && (!driver.iwarp || Boolean(process.env.RDMA_VERBS_WHOLE));
// A guest on a busy host can stand still for seconds.
describeBehaviour({ host: ADDRESS, railTimeout: 60_000, ...SETUP }, { secondProcess, slow: driver.software });
