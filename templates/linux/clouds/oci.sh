# shellcheck shell=sh
# OCI announces preemption through its Events service, not to the instance.
metadata_targets() { printf '%s 80\n' 169.254.169.254 fd00:c1::a9fe:a9fe; }

metadata_instance_id() { metadata_request opc/v2/instance/id -f -H 'Authorization: Bearer Oracle'; }

identity_file() { metadata_request "opc/v2/identity/$1.pem" -f -H 'Authorization: Bearer Oracle'; }

# The instance's key signs the launch's name, and passes only through a pipe.
attestation() {
  found openssl || { say "signed identity on OCI needs openssl" >&2 && return 1; }
  cert=$(identity_file cert | encode) chain=$(identity_file intermediate | encode)
  signature=$(printf %s "muster-launch:$(get installed)" |
    { identity_file key | openssl dgst -sha256 -sign /dev/stdin /dev/fd/3; } 3<&0 | encode)
  [ -n "$cert" ] && [ -n "$chain" ] && [ -n "$signature" ] && printf %s.%s.%s "$cert" "$chain" "$signature"
}
