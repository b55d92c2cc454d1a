# shellcheck shell=sh
identity_file() { metadata_request "opc/v2/identity/$1.pem" -f -H 'Authorization: Bearer Oracle'; }

# The instance's key signs the launch's name, and passes only through a pipe.
signed_identity() {
  found openssl || { say "signed identity on OCI needs openssl" >&2 && return 1; }
  cert=$(identity_file cert | encode) chain=$(identity_file intermediate | encode)
  signature=$(printf %s "muster-launch:$(get installed)" |
    { identity_file key | openssl dgst -sha256 -sign /dev/stdin /dev/fd/3; } 3<&0 | encode)
  [ -n "$cert" ] && [ -n "$chain" ] && [ -n "$signature" ] && printf %s.%s.%s "$cert" "$chain" "$signature"
}
