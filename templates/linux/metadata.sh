# shellcheck shell=sh
# Asks the metadata service for path $1; the rest goes to curl.
metadata_request() {
  metadata_path=$1
  shift
  curl -q -gs --noproxy '*' --connect-timeout 2 -m 10 "$@" "http://$(get metadata-address)/$metadata_path"
}
