// Scripts that tests run in a guest.
import { METADATA_ADDRESS, ROUTED, SERVICE_URL } from './layout.js';

export const AS_USER = 'setpriv --reuid nobody --regid nogroup --clear-groups';

/** systemd has nothing left to start, and the bootstrap has ended. */
export const SETTLED = `systemctl is-system-running | grep -qx -e running -e degraded
  [ -z "$(systemctl list-jobs --no-legend)" ]
  systemctl show -P SubState muster-boot | grep -qx -e exited -e failed`;

/** Who reaches metadata. The last line shows that the routed namespace does have a way out. */
export const REACH = `if [ ! -e /run/netns/job ]; then
    ip netns add job
    ip link add near type veth peer name far netns job
    ip address add ${ROUTED}.1/24 dev near && ip link set near up
    ip -n job address add ${ROUTED}.2/24 dev far && ip -n job link set far up
    ip -n job route add default via ${ROUTED}.1
    echo 1 >/proc/sys/net/ipv4/ip_forward
  fi
  try() { name=$1 url=$2; shift 2; if "$@" curl -so /dev/null -m 60 "$url"; then echo "$name"; fi; }
  try root ${METADATA_ADDRESS} env
  try allowed-user ${METADATA_ADDRESS} setpriv --reuid daemon
  try user ${METADATA_ADDRESS} ${AS_USER}
  try container ${METADATA_ADDRESS} nsenter --net=/run/netns/job
  try container-elsewhere ${SERVICE_URL}/healthz nsenter --net=/run/netns/job`;
