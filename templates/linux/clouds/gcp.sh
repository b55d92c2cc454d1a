# shellcheck shell=sh
metadata_targets() { printf '%s 80\n%s 443\n' 169.254.169.254 169.254.169.254 fd20:ce::254 fd20:ce::254; }

ask_metadata() { metadata_request "computeMetadata/v1/instance/$1" -f -H 'Metadata-Flavor: Google'; }

metadata_instance_id() { ask_metadata id; }

# What was installed is named by its launch.
attestation() { ask_metadata "service-accounts/default/identity?audience=muster-launch:$(get installed)&format=full"; }

spot_notice() { [ "$(ask_metadata preempted)" = TRUE ]; }
