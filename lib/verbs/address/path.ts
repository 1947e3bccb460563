/** The way from one port to another. A path from `rdma-verbs/fabric` or a connection's route fits it. */
export interface Path {
  /** The local port's GID. */
  readonly sourceGid: string;
  /** The remote port's GID. */
  readonly destinationGid: string;
  /** The local port's LID; 0 on Ethernet. */
  readonly sourceLid: number;
  /** The remote port's LID; 0 on Ethernet. */
  readonly destinationLid: number;
  /** The partition. */
  readonly pkey: number;
  /** The service level, 0 to 15. */
  readonly serviceLevel: number;
  /** The traffic class; on RoCE, the IP type of service. */
  readonly trafficClass: number;
  /** The 20-bit flow label. */
  readonly flowLabel: number;
  /** How many routers a packet may cross. Above 1, InfiniBand packets carry a global route header. */
  readonly hopLimit: number;
  /** The largest payload of one packet. */
  readonly mtuBytes: number;
  /** The rate limit; absent if the code is one that this release does not know. */
  readonly rateGigabitsPerSecond?: number;
  /** How long a packet may be under way. */
  readonly packetLifetimeMilliseconds: number;
}
