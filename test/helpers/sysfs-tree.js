const fs = require('node:fs');
const { tmpdir } = require('node:os');
const { join } = require('node:path');

function write(path, content) {
  if (typeof content !== 'object') return fs.writeFileSync(path, `${content}\n`);
  fs.mkdirSync(path, { recursive: true });
  for (const [name, child] of Object.entries(content)) write(join(path, name), child);
}

/** Returns a function that writes `{ device: { file: value } }` as a sysfs tree, removed after the test file. */
function useSysfsTrees() {
  const parent = fs.mkdtempSync(join(tmpdir(), 'rdma-verbs-sysfs-'));
  afterAll(() => fs.rmSync(parent, { recursive: true }));
  return (devices, sysfs = fs.mkdtempSync(join(parent, 'tree-'))) => {
    write(join(sysfs, 'class/infiniband'), devices);
    return sysfs;
  };
}

/** A device with one active Ethernet port, unless `files` says otherwise. */
function onePort(files = {}) {
  return { ports: { 1: { state: '4: ACTIVE', link_layer: 'Ethernet', ...files } } };
}

module.exports = { onePort, useSysfsTrees };
