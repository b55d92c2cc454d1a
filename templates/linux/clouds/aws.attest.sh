# shellcheck shell=sh
signed_identity() {
  document=$(ask_metadata dynamic/instance-identity/document | encode)
  signature=$(ask_metadata dynamic/instance-identity/signature | tr -d '\r\n')
  [ -n "$document" ] && [ -n "$signature" ] && printf %s.%s "$document" "$signature"
}
