// Runs in: unit
const describeBehaviour = require('./behaviour');

describe('having stayed on the connection of its set-up', () =>
  describeBehaviour({ host: '127.0.0.1', transport: 'tcp', setup: 'tcp' }, { secondProcess: true }));
