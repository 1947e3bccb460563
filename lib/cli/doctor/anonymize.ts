import { hostname, networkInterfaces } from 'node:os';

/** IPv6 addresses, GIDs, GUIDs and MACs; IPv4 addresses; and long numbers, which may be a GUID without its colons. */
const ADDRESSES =
  /(?:[\da-f]{0,4}:){2,}(?:\d+(?:\.\d+){3}|[\da-f]{0,4})(?:%[\w.-]+)?|\b\d+(?:\.\d+){3}\b|(?<=LID )\d+|[\da-f]{12,}/gi;

/**
 * Takes out of a message what would identify the machine. Devices and interfaces count, since udev can name them after
 * their addresses.
 */
export function anonymize(message: string, devices: readonly string[]): string {
  const interfaces = Object.keys(networkInterfaces());
  const names = new Map([
    ...[hostname(), hostname().split('.')[0]].map((name) => [name, '<host>'] as const),
    ...interfaces.map((name) => [name, '<interface>'] as const),
    ...devices.map((name, index) => [name, `<device ${index}>`] as const),
  ]);
  return message.replace(/[\w-]+(?:\.[\w-]+)*/g, (word) => names.get(word) ?? word).replace(ADDRESSES, '<address>');
}
