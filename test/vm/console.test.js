// Runs in: unit
const { ConsoleLog } = require('../../dist/vm/console-log');

const trace = Array.from({ length: 200 }, (_, index) => `[    9.1${index}]  frame_${index}+0x10/0x20\r\n`).join('');

test.each([
  'BUG: kernel NULL pointer dereference, address: 0000000000000008',
  'BUG: unable to handle page fault for address: ffffffffffffff00',
  'kernel BUG at mm/slub.c:553!',
  'general protection fault, probably for non-canonical address 0xdead000000000122: 0000 [#1] PREEMPT SMP NOPTI',
  'Oops: divide error: 0000 [#1] SMP',
])('the first lines of an oops are kept however long it is: %s', (first) => {
  const log = new ConsoleLog();
  for (const piece of `earlier\r\n[    9.000001] ${first}\r\n${trace}`.match(/[^]{1,7}/g)) log.add(piece);
  expect(log.oops.split('\n').slice(0, 2)).toEqual([`[    9.000001] ${first}`, '[    9.10]  frame_0+0x10/0x20']);
  expect(log.lastWords).toMatch(/frame_199\S+$/);
});

test('a warning is no oops', () => {
  const log = new ConsoleLog();
  log.add(`[    9.000001] WARNING: CPU: 0 PID: 1 at a.c:1\n[    9.2] watchdog: BUG: soft lockup\n${trace}`);
  expect(log.oops).toBeUndefined();
});
