import { Driver, DRIVERS, Settings } from './settings';

/** Ranges reserved for documentation, so they cannot be mistaken for a real host. */
const SUBNETS: Record<Driver, { version4: string; version6: string }> = {
  rxe: { version4: '192.0.2.', version6: '2001:db8::' },
  siw: { version4: '198.51.100.', version6: '2001:db8:1::' },
};

/** netem reorders by letting some packets skip the delay, so it needs one. */
const REORDER_DELAY_SECONDS = 0.01;

const deviceName = (driver: Driver): string => `${driver}0`;
const interfaceName = (driver: Driver): string => `net-${driver}`;
const address4 = (driver: Driver, guest: number): string => SUBNETS[driver].version4 + (guest + 1);
const address6 = (driver: Driver, guest: number): string => SUBNETS[driver].version6 + (guest + 1);

export function hardwareAddress(driver: Driver, guest: number): string {
  return `52:54:00:00:0${DRIVERS.indexOf(driver)}:0${guest + 1}`;
}

/** What the command is told about its devices. */
export function networkEnvironment({ drivers, guests }: Settings, guest: number): Record<string, string> {
  const [first] = drivers;
  const environment: Record<string, string> = {
    RDMA_VERBS_DEVICE: deviceName(first),
    RDMA_VERBS_INTERFACE: interfaceName(first),
    RDMA_VERBS_ADDRESS: address4(first, guest),
    RDMA_VERBS_ADDRESS6: address6(first, guest),
  };
  for (const driver of drivers) {
    environment[`RDMA_VERBS_ADDRESS_${deviceName(driver).toUpperCase()}`] = address4(driver, guest);
  }
  if (guests === 2) {
    environment.RDMA_VERBS_GUEST = String(guest);
    environment.RDMA_VERBS_PEER_ADDRESS = address4(first, 1 - guest);
  }
  return environment;
}

function impairments({ lossPercent, reorderPercent, delaySeconds }: Settings): string {
  const delay = delaySeconds ?? (reorderPercent ? REORDER_DELAY_SECONDS : 0);
  const parts = [
    lossPercent && `loss ${lossPercent}%`,
    delay && `delay ${Math.ceil(delay * 1e6)}us`,
    reorderPercent && `reorder ${reorderPercent}%`,
  ];
  return parts.filter(Boolean).join(' ');
}

/** Shell lines that make the interfaces and their RDMA devices. `host` runs one of the host's programs. */
export function networkScript(settings: Settings, guest: number): string[] {
  const netem = impairments(settings);
  const lines = settings.drivers.flatMap((driver, index) => {
    const name = interfaceName(driver);
    return [
      `ip link set ${settings.guests === 2 ? 'eth' : 'dummy'}${index} name ${name}`,
      `echo 0 > /proc/sys/net/ipv6/conf/${name}/accept_dad`,
      `ip link set ${name} address ${hardwareAddress(driver, guest)}`,
      `ip link set ${name} multicast on up`,
      `ip address add ${address4(driver, guest)}/24 dev ${name}`,
      `ip address add ${address6(driver, guest)}/64 dev ${name}`,
      ...(driver === 'rxe' ? [`ip route add 224.0.0.0/4 dev ${name}`] : []),
      ...(netem ? [`host tc qdisc add dev ${name} root netem ${netem}`] : []),
      `host rdma link add ${deviceName(driver)} type ${driver} netdev ${name}`,
    ];
  });
  return ['ip link set lo up', ...lines];
}
