# shellcheck shell=sh
metadata_targets() { printf '%s 80\n' 169.254.169.254 fe80::a9fe:a9fe; }

metadata_instance_id() {
  document=$(metadata_request openstack/latest/meta_data.json -f | tr -d ' \r\n')
  case $document in *'"uuid":"'*) ;; *) return 1 ;; esac
  document=${document#*\"uuid\":\"}
  echo "${document%%\"*}"
}
