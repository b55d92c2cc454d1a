# shellcheck shell=sh
# JSON may put a backslash before each slash.
signed_identity() {
  ask_metadata 'attested/document?api-version=2020-09-01' | tr -d ' \r\n\134' | sed -n 's|.*"signature":"\([A-Za-z0-9+/=]*\)".*|\1|p' | grep .
}
