# shellcheck shell=sh
# Programs disagree about the case of these names.
http_proxy=$(get http-proxy) https_proxy=$(get https-proxy) no_proxy=$(get no-proxy)
export http_proxy https_proxy no_proxy
export HTTP_PROXY="$http_proxy" HTTPS_PROXY="$https_proxy" NO_PROXY="$no_proxy"
