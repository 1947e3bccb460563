import { addon, type NativeIdentifier } from '../binding';
import { now, type RdmaError } from '../support';
import {
  assess,
  Device,
  isLinkLocal,
  listDevices,
  openByKey,
  openDevice,
  runningInterfaces,
  surveyDevices,
} from '../verbs';

/** librdmacm keeps a device open for the life of the process anyway, and this makes every later handle cheap. */
const keptOpen = new Map<string, Device>();
/** A device or a GID can appear without a change to the interfaces. */
const SURVEY_LIFETIME = 1000;
let lastSurvey: { interfaces: string; expires: number; address: string } | undefined;

/** The handle that stays open until the device goes. */
export function keptDevice(key: string): Device {
  if (keptOpen.get(key)?.closed !== false) keptOpen.set(key, openByKey(key));
  return keptOpen.get(key) as Device;
}

/** A new handle, so that closing one connection's device closes no other connection. */
export function deviceFor(key: string): Device {
  return new Device(key, keptDevice(key));
}

/** rdma_cm never learns of a rename, which an open handle does. */
export function nameOfDevice({ deviceKey, firstDeviceName }: NativeIdentifier): string | undefined {
  return keptOpen.get(deviceKey ?? '')?.name ?? firstDeviceName;
}

export function forgetDevice(key: string | undefined): void {
  if (key !== undefined) keptOpen.get(key)?.close();
  lastSurvey = undefined;
}

/** With no device at all, this throws the reason. */
export function survey<Finding>(look: (device: Device) => Finding[]): Finding[] {
  addon();
  if (listDevices().length === 0) openDevice();
  return surveyDevices(look);
}

/** What `localhost` stands for: the best address of the first device that has one. */
export function localAddress(): string | undefined {
  const interfaces = JSON.stringify(runningInterfaces());
  if (lastSurvey?.interfaces === interfaces && now() < lastSurvey.expires) return lastSurvey.address;
  const addresses = survey((device) => assess(device).addresses);
  const address = addresses.find((each) => !isLinkLocal(each)) ?? addresses.at(0);
  lastSurvey = address && !isLinkLocal(address) ? { interfaces, expires: now() + SURVEY_LIFETIME, address } : undefined;
  return address;
}

/** Throws on a machine whose devices all lack rdma_cm, where a listener would wait for ever. */
export function requireConnectionManager(): void {
  const devices = listDevices();
  if (devices.some(({ transport }) => transport !== 'other')) return;
  const [problem] = surveyDevices((device) => [assess(device).problem]);
  if (problem?.code === 'ERR_RDMA_UNSUPPORTED') throw problem;
}

/** The addresses that this process could use, and what is wrong with each device that has none. */
export function addressAdvice(): string {
  const found = survey((device) => [{ name: device.name, ...assess(device) }]);
  const known = found.flatMap(({ name, addresses }) => addresses.map((address) => `${address} (${name})`));
  const problems = found.flatMap(({ problem }) => problem?.message ?? []);
  if (known.length > 0) return [`This machine's RDMA addresses are ${known.join(', ')}.`, ...problems].join(' ');
  if (problems.length > 0) return problems.join(' ');
  try {
    openDevice().close();
    return 'No RDMA port here has an IP address.';
  } catch (error) {
    return (error as RdmaError).message;
  }
}

/** The IP addresses of this machine's devices, by whether their ports are TCP's. */
export function addressesByPortSpace(): { iwarp: string[]; others: string[]; hasIwarp: boolean } {
  const found = survey((device) => [{ isIwarp: device.transport === 'iwarp', ...assess(device) }]);
  const iwarp = found.flatMap(({ isIwarp, addresses }) => (isIwarp ? addresses : []));
  const others = found.flatMap(({ addresses }) => addresses.filter((address) => !iwarp.includes(address)));
  return { iwarp, others, hasIwarp: listDevices().some(({ transport }) => transport === 'iwarp') };
}
