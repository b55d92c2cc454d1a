# shellcheck shell=sh
# IMDSv2.
ask_metadata() {
  session=$(metadata_request latest/api/token -f -X PUT -H 'X-aws-ec2-metadata-token-ttl-seconds: 60') &&
    printf 'header = "X-aws-ec2-metadata-token: %s"\n' "$session" | metadata_request "latest/$1" -f -K -
}

metadata_instance_id() { ask_metadata meta-data/instance-id; }

spot_notice() { ask_metadata meta-data/spot/instance-action >/dev/null; }

cloud_notices() { echo "$(pass_on meta-data/events/recommendations/rebalance),$(pass_on meta-data/events/maintenance/scheduled)"; }
