# shellcheck shell=sh
ask_metadata() { metadata_request "computeMetadata/v1/instance/$1" -f -H 'Metadata-Flavor: Google'; }

metadata_instance_id() { ask_metadata id; }

spot_notice() { [ "$(ask_metadata preempted)" = TRUE ]; }

cloud_notices() { pass_on maintenance-event; }
