#!/bin/sh
# Gives this Linux host a Soft-RoCE device, or takes it away. The device lasts until the next reboot.
set -eu
PATH=$PATH:/usr/sbin:/sbin
usage='Usage: soft-roce.sh [--remove] [INTERFACE]
Adds a Soft-RoCE device to INTERFACE, by default the one with the default route.'

fail() {
  printf 'soft-roce.sh: %s\n' "$1" >&2
  exit "${2:-1}"
}

remove=false
interface=
for argument; do
  case $argument in
    -h | --help) echo "$usage" && exit ;;
    --remove) remove=true ;;
    -* | '') fail "Unknown option '$argument'. $usage" 2 ;;
    *)
      [ -z "$interface" ] || fail "Expected one interface. $usage" 2
      interface=$argument
      ;;
  esac
done

[ "$(id -u)" = 0 ] || fail 'This needs root. Run it with sudo.'
command -v rdma > /dev/null || fail 'Cannot find rdma. Install iproute2 (iproute on Fedora).'

if [ -z "$interface" ]; then
  interface=$({ ip -4 route show default && ip -6 route show default; } | sed -n 's/.* dev \([^ ]*\).*/\1/p' | head -n 1)
  [ -n "$interface" ] || fail 'There is no default route. Name an interface.'
fi
[ -e "/sys/class/net/$interface/ifindex" ] ||
  fail "There is no interface '$interface'. This host has: $(ls -m /sys/class/net)."

# Only Soft-RoCE devices have a parent file, so a real adapter is never taken for one.
device=
for parent in /sys/class/infiniband/*/parent; do
  if [ -f "$parent" ] && [ "$(cat "$parent")" = "$interface" ]; then device=$(basename "${parent%/parent}"); fi
done

if $remove; then
  if [ -z "$device" ]; then
    printf '%s has no Soft-RoCE device.\n' "$interface"
  else
    printf 'Removing %s. This waits until no process has it open.\n' "$device" >&2
    rdma link delete "$device"
    printf 'Removed %s from %s.\n' "$device" "$interface"
  fi
  exit
fi

[ "$interface" != lo ] || fail 'Soft-RoCE cannot route over lo. Name an Ethernet or dummy interface.'
for module in rdma_rxe rdma_ucm; do
  [ -d "/sys/module/$module" ] || modprobe "$module" ||
    fail "Cannot load $module. On Ubuntu, install linux-modules-extra-$(uname -r). Debian's cloud kernels lack it."
done

if [ -z "$device" ]; then
  number=0
  while [ -e "/sys/class/infiniband/rxe$number" ]; do number=$((number + 1)); done
  device=rxe$number
  rdma link add "$device" type rxe netdev "$interface" ||
    fail "Cannot add a device to $interface. It may have an RDMA device already: see 'rdma link'."
fi

address=$(ip -oneline address show dev "$interface" scope global | sed -n 's/.* inet6\{0,1\} \([^ /]*\).*/\1/p' | head -n 1)
printf '%s is on %s, %s.\n' "$device" "$interface" "${address:-which needs an IP address before it can connect}"
