# shellcheck shell=sh disable=SC2154
# The second address is the WireServer, which also serves DNS.
metadata_targets() { printf '%s\n' '169.254.169.254 80' '168.63.129.16 80' '168.63.129.16 32526'; }

ask_metadata() { metadata_request "metadata/$1" -f -H 'Metadata: true'; }
compute_field() { ask_metadata "instance/compute/$1?api-version=2021-02-01&format=text"; }

# Before cloud-init's record, whose bytes are in another order on generation 1 machines.
preferred_instance_id() { vm_id=$(compute_field vmId) && echo "$vm_id" | tr A-F a-f; }

# JSON may put a backslash before each slash.
attestation() {
  ask_metadata 'attested/document?api-version=2020-09-01' | tr -d ' \r\n\134' | sed -n 's|.*"signature":"\([A-Za-z0-9+/=]*\)".*|\1|p' | grep .
}

# An event lists every machine that it concerns, and may be a neighbour's.
spot_notice() {
  [ -n "${vm_name:-}" ] || vm_name=$(compute_field name) || return
  ask_metadata 'scheduledevents?api-version=2020-07-01' | tr -d ' \r\n' | tr '}' '\n' | {
    while read -r event; do
      case $event in *'"EventType":"Preempt"'*)
        case $event in *"\"$vm_name\""*) exit 0 ;; esac ;;
      esac
    done
    exit 1
  }
}

# The rest of ovf-env.xml is needed on later boots.
scrub_cloud_copies() {
  rm -f "$root/var/lib/waagent/CustomData"
  [ ! -f "$root/var/lib/waagent/ovf-env.xml" ] || sed -i 's|CustomData>[^<]*</|CustomData></|' "$root/var/lib/waagent/ovf-env.xml"
}
