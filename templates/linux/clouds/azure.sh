# shellcheck shell=sh disable=SC2154
# The second address is the WireServer, which also serves DNS.
metadata_targets() { printf '%s\n' '169.254.169.254 80' '168.63.129.16 80' '168.63.129.16 32526'; }

# The rest of ovf-env.xml is needed on later boots.
scrub_cloud_copies() {
  rm -f "$root/var/lib/waagent/CustomData"
  [ ! -f "$root/var/lib/waagent/ovf-env.xml" ] || sed -i 's|CustomData>[^<]*</|CustomData></|' "$root/var/lib/waagent/ovf-env.xml"
}
