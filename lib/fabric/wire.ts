import type { Layout } from './layout';

// Every management datagram layout in use. Offsets and widths are in bits.

export const DATAGRAM_BYTES = 256;

export const HEADER = {
  baseVersion: [0, 8],
  managementClass: [8, 8],
  classVersion: [16, 8],
  method: [24, 8],
  status: [32, 16],
  // The kernel owns the upper half of the 64-bit transaction ID.
  transactionId: [96, 32],
  attribute: [128, 16],
  attributeModifier: [160, 32],
} as const satisfies Layout;

export const METHOD_GET = 0x01;
export const METHOD_GET_RESPONSE = 0x81;

export const STATUS = {
  busy: 0x0001,
  redirect: 0x0002,
  badVersion: 0x0004,
  unsupportedMethod: 0x0008,
  unsupportedAttribute: 0x000c,
  invalidValue: 0x001c,
  // The upper byte belongs to the class; these are the subnet administrator's.
  noResources: 0x0100,
  invalidRequest: 0x0200,
  noRecords: 0x0300,
  tooManyRecords: 0x0400,
  invalidGid: 0x0500,
  insufficientComponents: 0x0600,
  denied: 0x0700,
} as const;

/** `dataOffset` is the byte at which a class's attribute starts. */
export const SUBNET_ADMINISTRATION = { managementClass: 0x03, classVersion: 2, dataOffset: 56 } as const;
export const PERFORMANCE_MANAGEMENT = { managementClass: 0x04, classVersion: 1, dataOffset: 64 } as const;

export const ATTRIBUTE = {
  classPortInfo: 0x0001,
  portCounters: 0x0012,
  portCountersExtended: 0x001d,
  pathRecord: 0x0035,
} as const;

export const ADMINISTRATION_HEADER = { componentMask: [384, 64] } as const satisfies Layout;

export const PATH_RECORD = {
  serviceId: [0, 64],
  destinationGid: [64, 128],
  sourceGid: [192, 128],
  destinationLid: [320, 16],
  sourceLid: [336, 16],
  flowLabel: [356, 20],
  hopLimit: [376, 8],
  trafficClass: [384, 8],
  reversible: [392, 1],
  pathCount: [393, 7],
  pkey: [400, 16],
  qosClass: [416, 12],
  serviceLevel: [428, 4],
  mtu: [434, 6],
  rate: [442, 6],
  packetLifetime: [450, 6],
  preference: [456, 8],
} as const satisfies Layout;

/** The component mask bits that make each field part of a query. */
export const PATH_COMPONENTS = {
  serviceId: 0b11,
  destinationGid: 1 << 2,
  sourceGid: 1 << 3,
  destinationLid: 1 << 4,
  sourceLid: 1 << 5,
  reversible: 1 << 11,
  pathCount: 1 << 12,
  pkey: 1 << 13,
  qosClass: 1 << 14,
} as const;

export const CLASS_PORT_INFO = { capabilities: [16, 16], moreCapabilities: [32, 27] } as const satisfies Layout;

/** Which counters a performance agent has. */
export const CAPABILITY = {
  extendedWithCasts: 1n << 9n,
  extended: 1n << 10n,
  sendWait: 1n << 12n,
  queuePairOneDrops: 1n << 15n,
} as const;
export const MORE_CAPABILITY = { extendedErrors: 1n << 1n } as const;

export const PORT_SELECTION = { port: [8, 8] } as const satisfies Layout;

// Counters keep the names that perfquery prints.
export const PORT_COUNTERS = {
  SymbolErrorCounter: [32, 16],
  LinkErrorRecoveryCounter: [48, 8],
  LinkDownedCounter: [56, 8],
  PortRcvErrors: [64, 16],
  PortRcvRemotePhysicalErrors: [80, 16],
  PortRcvSwitchRelayErrors: [96, 16],
  PortXmitDiscards: [112, 16],
  PortXmitConstraintErrors: [128, 8],
  PortRcvConstraintErrors: [136, 8],
  LocalLinkIntegrityErrors: [152, 4],
  ExcessiveBufferOverrunErrors: [156, 4],
  QP1Dropped: [160, 16],
  VL15Dropped: [176, 16],
  PortXmitData: [192, 32],
  PortRcvData: [224, 32],
  PortXmitPkts: [256, 32],
  PortRcvPkts: [288, 32],
  PortXmitWait: [320, 32],
} as const satisfies Layout;

// PortCountersExtended comes in three parts, each with its own capability bit.
export const EXTENDED_TRAFFIC = {
  PortXmitData: [64, 64],
  PortRcvData: [128, 64],
  PortXmitPkts: [192, 64],
  PortRcvPkts: [256, 64],
} as const satisfies Layout;

export const EXTENDED_CASTS = {
  PortUnicastXmitPkts: [320, 64],
  PortUnicastRcvPkts: [384, 64],
  PortMulticastXmitPkts: [448, 64],
  PortMulticastRcvPkts: [512, 64],
} as const satisfies Layout;

export const EXTENDED_ERRORS = {
  SymbolErrorCounter: [576, 64],
  LinkErrorRecoveryCounter: [640, 64],
  LinkDownedCounter: [704, 64],
  PortRcvErrors: [768, 64],
  PortRcvRemotePhysicalErrors: [832, 64],
  PortRcvSwitchRelayErrors: [896, 64],
  PortXmitDiscards: [960, 64],
  PortXmitConstraintErrors: [1024, 64],
  PortRcvConstraintErrors: [1088, 64],
  LocalLinkIntegrityErrors: [1152, 64],
  ExcessiveBufferOverrunErrors: [1216, 64],
  VL15Dropped: [1280, 64],
  PortXmitWait: [1344, 64],
  QP1Dropped: [1408, 64],
} as const satisfies Layout;
