# shellcheck shell=sh disable=SC2154
ask_metadata() { metadata_request "metadata/$1" -f -H 'Metadata: true'; }
compute_field() { ask_metadata "instance/compute/$1?api-version=2021-02-01&format=text"; }

# Before cloud-init's record, whose bytes are in another order on generation 1 machines.
preferred_instance_id() { vm_id=$(compute_field vmId) && echo "$vm_id" | tr A-F a-f; }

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

cloud_notices() { echo "$(compute_field name | encode),$(pass_on 'scheduledevents?api-version=2020-07-01')"; }
