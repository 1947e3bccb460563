// What rdma-verbs/rpc does on every transport and device.
const { useRpc } = require('../peers');

/**
 * `place` has the `host` and the `transport`. A stand-in card cannot be reached from a second process. An emulated guest
 * is `slow`, so there the tests of limits have smaller values, under smaller limits.
 */
module.exports = function describeBehaviour(place, { secondProcess, slow = false }) {
  const lab = useRpc(place);
  describe('calls', () => require('./calls')(lab, place));
  describe('values', () => require('./values')(lab));
  describe('large bytes', () => require('./large')(lab));
  describe('streams', () => require('./streams')(lab));
  describe('order and limits', () => require('./limits')(lab, slow));
  describe('context', () => require('./context')(lab));
  describe('closing', () => require('./closing')(lab));
  describe('pools', () => require('./pools')(lab, slow));
  describe('transfers', () => require('./transfers')(lab));
  describe('leases', () => require('./leases')(lab));
  describe('isolation', () => require('./isolation')(lab));
  describe('rails', () => require('./rails')(lab, place));
  if (secondProcess) describe('in two processes', () => require('./processes')(lab, place));
};
