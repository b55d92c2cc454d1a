# shellcheck shell=sh
# OCI announces preemption through its Events service, not to the instance.
metadata_instance_id() { metadata_request opc/v2/instance/id -f -H 'Authorization: Bearer Oracle'; }
