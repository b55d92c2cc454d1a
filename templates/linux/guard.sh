# shellcheck shell=sh disable=SC2154
# Keeps containers and ordinary users from instance metadata. Only new TCP connections to its ports are refused, so
# DNS, NTP and iSCSI on the same or nearby addresses still work.

# Lines of "address port".
guard_targets() {
  if has guard-targets; then get guard-targets; else metadata_targets; fi | while read -r host port; do
    case $host in
      *:*) echo "$host" ;;
      *[!0-9.]*) getent ahosts "$host" | cut -d' ' -f1 | sort -u ;;
      *) echo "$host" ;;
    esac | sed "s/$/ $port/"
  done
}

# A user that a step has yet to create is let in once it exists. The cloud's own agents are among them.
guard_uids() {
  echo 0
  get guard-users | while read -r user; do
    case $user in *[!0-9]*) id -u -- "$user" 2>/dev/null ;; *) echo "$user" ;; esac
  done
}

ip_family() { case $1 in *:*) echo ip6 ;; *) echo ip ;; esac; }

# One transaction replaces whatever was left behind.
nft_rules() {
  table='inet muster_guard'
  echo "add table $table${nl}delete table $table${nl}add table $table"
  for hook in output forward; do
    echo "add chain $table $hook { type filter hook $hook priority -150; }${nl}add chain $table check_$hook"
    guard_targets | while read -r host port; do
      echo "add rule $table $hook $(ip_family "$host") daddr $host tcp dport $port tcp flags & (syn|ack) == syn jump check_$hook"
    done
  done
  for uid in $(guard_uids); do echo "add rule $table check_output meta skuid $uid accept"; done
  for network in $(get guard-networks); do
    echo "add rule $table check_forward $(ip_family "$network") saddr $network accept"
  done
  for hook in output forward; do echo "add rule $table check_$hook meta l4proto tcp reject with tcp reset"; done
}

# In the mangle table, because container engines put their own rules first in the filter table.
iptables_rules() (
  family=$1
  rule() { "${family}tables" -w -t mangle "$@"; }
  for hook in OUTPUT FORWARD; do
    chain=MUSTER-$hook
    rule -N $chain 2>/dev/null || rule -F $chain || exit
    if [ $hook = OUTPUT ]; then
      for uid in $(guard_uids); do rule -A $chain -m owner --uid-owner "$uid" -j RETURN || exit; done
    else
      for network in $(get guard-networks); do
        [ "$(ip_family "$network")" != "$family" ] || rule -A $chain -s "$network" -j RETURN || exit
      done
    fi
    guard_targets | while read -r host port; do
      [ "$(ip_family "$host")" != "$family" ] || rule -A $chain -d "$host" -p tcp --dport "$port" --syn -j DROP || exit
    done || exit
    rule -C $hook -j $chain 2>/dev/null || rule -I $hook -j $chain || exit
  done
)

# For an image without a packet filter. Rules are only ever added, and adding one twice fails, so only the result is
# checked. systemd-networkd would remove any that are not marked as the kernel's.
routing_rules() {
  guard_targets | while read -r host port; do
    family=-4
    case $host in *:*) family=-6; [ -e /proc/net/if_inet6 ] || continue ;; esac
    rule() { ip $family rule add to "$host" ipproto 6 dport "$port" protocol kernel pref "$@"; }
    rule 4 nop
    for uid in $(guard_uids); do rule 1 iif lo uidrange "$uid-$uid" goto 4; done
    for network in $(get guard-networks); do rule 1 from "$network" goto 4; done
    # IPv4 would send from a socket that is bound to a device even without a route, so those get one that leads nowhere.
    for device in /sys/class/net/*; do
      ip $family route append local "$host" dev "${device##*/}" table 169254 protocol kernel
      rule 2 oif "${device##*/}" table 169254
    done
    rule 3 prohibit
    ip $family rule list pref 3 to "$host" | grep -q "$port prohibit" || exit
  done 2>/dev/null
}

apply_guard() {
  [ -z "$root" ] || return 0
  # Routing rules stay in use, since they would keep out whoever only a later packet filter lets in.
  if ! has guard-rules; then
    found nft && nft_rules | nft -f - && return
    found iptables && iptables_rules ip && { [ ! -e /proc/net/if_inet6 ] || iptables_rules ip6; } && return
  fi
  routing_rules && store guard-rules true
}

# Puts the rules back if a firewall's reload took them, and checks that this is where metadata answers.
keep_guard() {
  [ -z "$root" ] || return 0
  if ! nft list table inet muster_guard && ! iptables -w -t mangle -C OUTPUT -j MUSTER-OUTPUT; then
    apply_guard || return
  fi
  has guard-detected || { metadata_request '' -o /dev/null && store guard-detected true; }
} >/dev/null 2>&1

# Says nothing until the boot gets that far.
guard_status() {
  if [ -n "$root" ]; then echo off; elif has guard-failed; then echo failed; elif has guard-detected; then echo on; fi
}

check_guard() { if keep_guard; then rm -f "$state/guard-failed"; else store guard-failed true; fi; }

guard_metadata() {
  rm -f "$state/guard-failed"
  if ! apply_guard; then
    echo 'The metadata guard needs nftables, iptables or iproute2. Add one to bootstrap.packages.'
  elif ! patiently keep_guard; then
    echo "No metadata service answers at $(get metadata-address)."
  else
    return 0
  fi
  store guard-failed true
  # A node that has joined reports it. Inline, user data holds credentials that anyone could read.
  has token
}
