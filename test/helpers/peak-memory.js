const { readFileSync } = require('node:fs');

/** The most mebibytes that this process has had in memory. `resourceUsage` would count its parent's too. */
const peakMebibytes = () => Number(/^VmHWM:\s*(\d+)/m.exec(readFileSync('/proc/self/status', 'latin1'))[1]) / 1024;

module.exports = { peakMebibytes };
