# shellcheck shell=sh
metadata_instance_id() {
  document=$(metadata_request openstack/latest/meta_data.json -f | tr -d ' \r\n')
  case $document in *'"uuid":"'*) ;; *) return 1 ;; esac
  document=${document#*\"uuid\":\"}
  echo "${document%%\"*}"
}
