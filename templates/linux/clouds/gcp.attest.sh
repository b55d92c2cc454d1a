# shellcheck shell=sh
# What was installed is named by its launch.
signed_identity() { ask_metadata "service-accounts/default/identity?audience=muster-launch:$(get installed)&format=full"; }
