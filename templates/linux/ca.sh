# shellcheck shell=sh disable=SC2154
export MUSTER_CA_BUNDLE="$state/trusted.pem"

# Muster's own calls use a bundle of their own, so they work whatever tools the image has.
trust_ca() {
  cat "$state/ca.pem" >"$MUSTER_CA_BUNDLE" || return
  for bundle in /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt /etc/ssl/ca-bundle.pem /etc/ssl/cert.pem; do
    if [ -f $bundle ]; then
      cat $bundle >>"$MUSTER_CA_BUNDLE"
      break
    fi
  done
  [ -z "$root" ] || return 0
  if [ -d /etc/pki/ca-trust/source/anchors ]; then
    write_public /etc/pki/ca-trust/source/anchors/muster.crt "$(get ca.pem)" && (umask 022 && update-ca-trust extract)
  elif found update-ca-certificates; then
    anchors=/usr/local/share/ca-certificates
    if [ -d /etc/pki/trust/anchors ]; then anchors=/etc/pki/trust/anchors; fi
    # One certificate a file, or they are not all indexed.
    (
      umask 022
      mkdir -p $anchors && rm -f $anchors/muster-*.crt || exit
      number=0
      while read -r line; do
        case $line in -----BEGIN*) number=$((number + 1)) ;; esac
        echo "$line" >>$anchors/muster-$number.crt
      done <"$state/ca.pem"
      for file in "$anchors"/muster-*.crt; do restore_labels "$file"; done
      update-ca-certificates
    )
  else
    echo "This image has no trust store. Steps find the CA in $MUSTER_CA_BUNDLE."
  fi
}
