// The sections of `npm run bench`. `node sections.js NAME` prints the rows of one as JSON Lines, wherever it is run.
//
//   clock        'instructions' in a counted guest, 'guest' for wall time in an ordinary one, or 'host' for wall time here
//   columns      what a row's `value` and `baseline` are
//   environment  a function that prepares the section on the host, and returns variables for its guest
//
// A row is judged by the ratio of the two, or with `by: 'difference'` by that, against its `atMost` or `atLeast`. Or its
// `value` alone is, against `valueAtMost`.
const { idle } = require('./idle-rows');
const peers = require('./peer-rows');
const resources = require('./resource-rows');
const rpc = require('./rpc-rows');
const rxe = require('./rxe-rows');
const service = require('./service-rows');
const standIn = require('./stand-in-rows');
const ucx = require('./ucx-rows');
const valkey = require('./valkey');

const section = (clock, rows, title, columns = ['Node', 'C']) => ({ clock, rows, title, columns });
const GENERAL = ['Measured', 'Baseline'];
const AGAINST_TCP = ['Ours', 'node:net'];

const SECTIONS = {
  ucx: ucx.section,
  services: section('instructions', service.services, 'Sockets against TCP: instructions per operation', AGAINST_TCP),
  streams: section('instructions', service.streams, 'Sockets against TCP: instructions per 64 KiB', AGAINST_TCP),
  busy: section('instructions', service.busySockets, 'Many busy sockets: instructions per echo', GENERAL),
  'stand-in': section('instructions', standIn.instructions, 'Stand-in: instructions per 64-byte request'),
  batches: section('instructions', rxe.batches, 'Soft-RoCE, 32 at a time: instructions per write'),
  latency: section('instructions', rxe.latency, 'Soft-RoCE, 64 bytes one at a time: instructions', ['Measured', 'C']),
  blocks: section('instructions', standIn.blocks, 'Stand-in: instructions per block of a list'),
  first: section(
    'instructions',
    rxe.firstOperations,
    'Soft-RoCE, the first 10,000 writes of 64 bytes: instructions each',
  ),
  reads: section('instructions', peers.readLatency, 'Soft-RoCE, a 64-byte read: thousands of instructions', [
    'Measured',
    'ib_read_lat',
  ]),
  closing: section('instructions', resources.closing, 'Stand-in, ending many things: thousands of instructions', [
    '4,000',
    '400',
  ]),
  spawning: section('instructions', resources.spawning, 'Soft-RoCE, spawning a child: thousands of instructions', [
    'Measured',
    'With none',
  ]),
  scaling: section('instructions', standIn.scaling, 'Stand-in: instructions that Node adds to a write', GENERAL),
  sockets: section('instructions', peers.sockets, 'Soft-RoCE: bytes per 1,000 instructions'),
  signaling: section('instructions', standIn.signaling, 'Stand-in, 32 promises in flight: instructions per write', [
    'Measured',
    'Signaling all',
  ]),
  native: section('host', standIn.nanoseconds, 'Stand-in at native speed: nanoseconds per 64-byte request'),
  workers: section('host', standIn.workers, 'Stand-in at native speed: millions of writes per second', ['Two', 'One']),
  perftest: section('guest', peers.perftest, 'Soft-RoCE by wall time: rdma-verbs bench against perftest'),
  'sockets-timed': section('guest', peers.sockets, 'Soft-RoCE by wall time: MB/s'),
  polling: section('guest', rxe.polling, 'Soft-RoCE by wall time, one promise at a time: µs per write', [
    'Measured',
    'No polling',
  ]),
  idle: section('guest', idle, 'Soft-RoCE by wall time: waiting', GENERAL),
  ...rpc.sections,
  valkey: valkey.section,
};

async function printRows(name) {
  for await (const row of SECTIONS[name].rows()) console.log(JSON.stringify(row));
}

module.exports = SECTIONS;

if (require.main === module) void printRows(process.argv[2]);
