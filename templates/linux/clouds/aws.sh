# shellcheck shell=sh
metadata_targets() { printf '%s 80\n' 169.254.169.254 fd00:ec2::254; }

# IMDSv2.
ask_metadata() {
  session=$(metadata_request latest/api/token -f -X PUT -H 'X-aws-ec2-metadata-token-ttl-seconds: 60') &&
    printf 'header = "X-aws-ec2-metadata-token: %s"\n' "$session" | metadata_request "latest/$1" -f -K -
}

metadata_instance_id() { ask_metadata meta-data/instance-id; }

attestation() {
  document=$(ask_metadata dynamic/instance-identity/document | encode)
  signature=$(ask_metadata dynamic/instance-identity/signature | tr -d '\r\n')
  [ -n "$document" ] && [ -n "$signature" ] && printf %s.%s "$document" "$signature"
}

spot_notice() { ask_metadata meta-data/spot/instance-action >/dev/null; }
