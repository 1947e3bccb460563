// For programs in both guests of `vm --guests 2 --device rxe,siw`, whose two links become two rails of one driver.
const { execFileSync } = require('node:child_process');

const { RDMA_VERBS_ADDRESS_RXE0, RDMA_VERBS_ADDRESS_SIW0, PATH } = process.env;
const INTERFACES = ['net-rxe', 'net-siw'];
/** This guest's own. */
const ADDRESSES = [RDMA_VERBS_ADDRESS_RXE0, RDMA_VERBS_ADDRESS_SIW0];

/** Those of guest 0, which serves. */
const serverAddresses = () => ADDRESSES.map((address) => address.replace(/2$/, '1'));

/** It blocks, so that a transfer cannot finish while `ip` starts. */
const run = (program, ...words) => execFileSync(program, words, { env: { PATH: `${PATH}:/usr/sbin` } });

function putOnBothLinks(driver) {
  const other = driver === 'rxe' ? 'siw' : 'rxe';
  run('rdma', 'link', 'delete', `${other}0`);
  run('rdma', 'link', 'add', `${driver}1`, 'type', driver, 'netdev', `net-${other}`);
}

/** It holds for what this guest sends. */
const limitRate = (name, rate) => run('tc', 'qdisc', 'replace', 'dev', name, 'root', 'netem', 'rate', rate);

module.exports = { ADDRESSES, INTERFACES, limitRate, putOnBothLinks, run, serverAddresses };
