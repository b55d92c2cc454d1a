# shellcheck shell=sh
# OCI announces preemption through its Events service, not to the instance.
metadata_targets() { printf '%s 80\n' 169.254.169.254 fd00:c1::a9fe:a9fe; }

metadata_instance_id() { metadata_request opc/v2/instance/id -f -H 'Authorization: Bearer Oracle'; }
