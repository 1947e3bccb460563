// What rdma-verbs/rpc does on every transport and device.
const { useRpc } = require('../peers');

/** `place` has the `host` and the `transport`. A stand-in card cannot be reached from a second process. */
module.exports = function describeBehaviour(place, { secondProcess }) {
  const lab = useRpc(place);
  describe('calls', () => require('./calls')(lab, place));
  describe('transfers', () => require('./transfers')(lab));
  describe('leases', () => require('./leases')(lab));
  describe('isolation', () => require('./isolation')(lab));
  describe('rails', () => require('./rails')(lab));
  if (secondProcess) describe('in two processes', () => require('./processes')(lab, place));
};
