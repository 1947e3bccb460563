import { requireFeatures } from '../../capabilities';
import { listen } from '../../cm';
import type { RdmaError } from '../../support';
import { withCmAdvice } from '../../transport';
import { assess, type Device, listDevices, lockedMemory, MEMLOCK_ADVICE, openDevice, Standing } from '../../verbs';

export interface Finding {
  check: string;
  status: 'ok' | 'warning' | 'failed';
  message: string;
  code?: string;
  /** Tells the causes of one code apart. */
  reason?: string;
}

const COMFORTABLE_LOCKED_BYTES = 64 * 2 ** 20;

export class Examination {
  readonly findings: Finding[] = [];

  /** Records what `look` says, or its error, and returns whether all was well. */
  async check(
    check: string,
    look: () => string | Promise<string>,
    severity: Finding['status'] = 'failed',
  ): Promise<boolean> {
    try {
      this.findings.push({ check, status: 'ok', message: await look() });
      return true;
    } catch (error) {
      const { message, code, reason } = error as RdmaError;
      this.findings.push({ check, status: severity, message, code, reason });
      return false;
    }
  }
}

function activePorts(device: Device): string {
  const { standing, problem } = assess(device);
  if (standing === Standing.Unusable) throw problem;
  return device.ports
    .filter(({ state }) => state === 'active')
    .map(({ number, linkLayer, mtuBytes }) => `Port ${number} is active (${linkLayer}, MTU ${mtuBytes}).`)
    .join(' ');
}

function ipAddresses(device: Device): string {
  const { addresses, problem } = assess(device);
  if (problem !== undefined) throw withCmAdvice(problem);
  return `${device.name} is at ${addresses.join(', ')}.`;
}

async function loopback(device: Device): Promise<string> {
  const reliable = assess(device).standing !== Standing.DatagramsOnly;
  await requireFeatures(device, reliable ? ['send', 'write', 'read'] : ['unreliableDatagram']);
  return `${device.name} ${reliable ? 'sent, wrote and read' : 'sent datagrams with'} the right bytes.`;
}

function lockedMemoryLimit(): string {
  const { limitBytes } = lockedMemory();
  if (limitBytes < COMFORTABLE_LOCKED_BYTES)
    throw new Error(`Only ${limitBytes} bytes can be registered. ${MEMLOCK_ADVICE}`);
  return limitBytes === Infinity ? 'There is no limit.' : `The limit is ${limitBytes} bytes.`;
}

export async function examine(wanted: string | undefined): Promise<{ findings: Finding[]; usable: string[] }> {
  const examination = new Examination();
  const names = listDevices().map(({ name }) => name);
  const devices: Device[] = [];
  // With no device listed, opening one says what is missing.
  for (const name of wanted !== undefined || names.length === 0 ? [wanted] : names) {
    let device!: Device;
    // A spare card without a cable is no fault, and nor is one that a container was not given.
    const severity = wanted === undefined && names.length > 1 ? 'warning' : 'failed';
    if (!(await examination.check('device', () => `${(device = openDevice(name)).name} opens.`, severity))) continue;
    if (await examination.check('port', () => activePorts(device), severity)) devices.push(device);
    else device.close();
  }
  // Queue pairs that connect by endpoint need neither an address nor the connection manager.
  let addressed = false;
  for (const device of devices)
    addressed = (await examination.check('address', () => ipAddresses(device), 'warning')) || addressed;
  if (devices.length > 0) await examination.check('locked memory', lockedMemoryLimit, 'warning');
  if (addressed) {
    await examination.check('connection manager', async () => {
      (await listen().catch((error) => Promise.reject(withCmAdvice(error)))).close();
      return 'It listens.';
    });
  }
  for (const device of devices) {
    await examination.check('loopback', () => loopback(device));
    device.close();
  }
  return { findings: examination.findings, usable: devices.map(({ name }) => name) };
}
