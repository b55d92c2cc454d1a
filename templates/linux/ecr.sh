# shellcheck shell=sh disable=SC2154
# The helper trades the instance's role for a password on each pull, and is told not to keep it.
export AWS_ECR_DISABLE_CACHE=true

# Adds member $2 to the JSON object that opens first after the text $1 in $json.
add_member() {
  before=${json%%"$1"*}
  after=${json#"$before"}
  before=$before${after%%\{*}
  after=${after#*\{}
  case $(printf %s "$after" | tr -d ' \t\r\n') in \}*) comma= ;; *) comma=, ;; esac
  json="$before{$2$comma$after"
}

configure_ecr() {
  mkdir -p "$root/root/.docker" || return
  json=$(cat "$root/root/.docker/config.json" 2>/dev/null)
  json=${json:-'{}'}
  case $json in *'"credHelpers"'*) ;; *) add_member '{' '"credHelpers":{}' ;; esac
  for registry in $(get ecr-registries); do
    member="\"$registry\":\"ecr-login\""
    case $json in *"$member"*) ;; *) add_member '"credHelpers"' "$member" ;; esac
  done
  printf '%s\n' "$json" >"$root/root/.docker/config.json" && restore_labels /root/.docker/config.json
}

# After the steps, since one of them may install it.
check_ecr_helper() {
  [ -n "$root" ] || found docker-credential-ecr-login && return
  echo 'docker-credential-ecr-login is missing. Install amazon-ecr-credential-helper in the image or in a step.'
  return 1
}
