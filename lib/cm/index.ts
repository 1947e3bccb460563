export {
  type AddressOptions,
  familyFrom,
  hostFrom,
  type IpDestination,
  ipDestinationFrom,
  isLoopback,
  isWildcard,
  lookUpHost,
  portFrom,
  type Resolver,
} from './addressing';
export type { WaitOptions } from './attempt';
export { connect, type ConnectOptions, connectThrough } from './connect';
export { Connection, type ConnectionEvents } from './connection';
export {
  type DatagramLookupOptions,
  type DatagramRequest,
  type DatagramService,
  listenDatagram,
  lookupDatagram,
} from './datagram';
export { addressesByPortSpace, deviceFor, keptDevice, localAddress } from './devices';
export { listen, Listener, type ListenerEvents, type ListenOptions, listenWith } from './listener';
export { joinMulticast, type MulticastEvents, MulticastMembership, type MulticastOptions } from './multicast';
export { privateDataLimits, type PrivateDataLimits, type PrivateDataOptions } from './private-data';
export type { ConnectionRequest, PendingRequest } from './request';
export type { DestinationOptions, Search } from './resolve';
export type { ConnectionOptions, Preparation } from './setup';
export type { Address, InfinibandAddress, IpAddress } from './socket-address';
export { formatAddress, ipAddress } from './socket-address';
export { userOfPeer } from './peer-user';
export { timeoutError } from './failures';
