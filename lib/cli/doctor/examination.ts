import { requireFeatures } from '../../capabilities';
import { listen } from '../../cm';
import type { RdmaError } from '../../support';
import { type Device, listDevices, lockedMemory, MEMLOCK_ADVICE, openDevice, portDownError } from '../../verbs';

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

function activePorts({ name, ports }: Device): string {
  const active = ports.filter(({ state }) => state === 'active');
  if (active.length === 0) throw portDownError(name, ports[0]);
  return active
    .map(({ number, linkLayer, mtuBytes }) => `Port ${number} is active (${linkLayer}, MTU ${mtuBytes}).`)
    .join(' ');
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
    const opened = await examination.check('device', () => `${(device = openDevice(name)).name} opens.`);
    // A spare card without a cable is no fault.
    const severity = wanted === undefined && names.length > 1 ? 'warning' : 'failed';
    if (opened && (await examination.check('port', () => activePorts(device), severity))) devices.push(device);
  }
  if (devices.length > 0) {
    await examination.check('locked memory', lockedMemoryLimit, 'warning');
    await examination.check('connection manager', () => listen().then((listener) => (listener.close(), 'It listens.')));
  }
  for (const device of devices) {
    await examination.check('loopback', async () => {
      await requireFeatures(device, ['send', 'write', 'read']);
      return `${device.name} sent, wrote and read the right bytes.`;
    });
    device.close();
  }
  return { findings: examination.findings, usable: devices.map(({ name }) => name) };
}
