const { ADDRESS, driver } = require('../support/drivers');
const describeBehaviour = require('../support/rpc-behaviour');

// A guest on a busy host can stand still for seconds.
describeBehaviour({ host: ADDRESS, railTimeout: 60_000 }, { secondProcess: !driver.standIn });
