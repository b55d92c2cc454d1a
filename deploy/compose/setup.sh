#!/bin/sh
# Makes the secrets, a CA, a certificate and a configuration. Run again, it renews the certificate and keeps the rest.
set -eu
cd "$(dirname "$0")"

host=${1:-}
case $host in
  '' | -* | *[!A-Za-z0-9.-]*)
    echo "Usage: $0 HOST, the DNS name or IPv4 address at which nodes reach this machine" >&2
    exit 2
    ;;
  *[!0-9.]*) name="DNS:$host" ;;
  *) name="IP:$host" ;;
esac

# The folder keeps other users out. Its files must be readable by the containers' own users.
umask 022
mkdir -p config private
chmod 700 private
[ -s config/muster.yaml ] || sed "s/PUBLIC_HOST/$host/" muster.template.yaml >config/muster.yaml
cd private

for secret in postgres-password secret-key admin-token; do
  [ -s $secret ] || openssl rand -hex 32 >$secret
done
[ -s database-url ] || echo "postgres://muster:$(cat postgres-password)@postgres/muster" >database-url
touch cloud.env

cat >openssl.cnf <<END
[req]
distinguished_name = subject
[subject]
[ca]
basicConstraints = critical, CA:TRUE, pathlen:0
keyUsage = critical, keyCertSign
subjectKeyIdentifier = hash
[server]
basicConstraints = critical, CA:FALSE
keyUsage = critical, digitalSignature
extendedKeyUsage = serverAuth
authorityKeyIdentifier = keyid
subjectAltName = $name, DNS:muster, DNS:localhost, IP:127.0.0.1
END

for key in ca-key.pem server-key.pem; do
  [ -s $key ] || openssl ecparam -name prime256v1 -genkey -noout >$key
done
chmod 600 ca-key.pem
[ -s ca.pem ] ||
  openssl req -config openssl.cnf -x509 -extensions ca -key ca-key.pem -subj '/CN=Muster CA' -days 3650 -out ca.pem
openssl req -config openssl.cnf -new -key server-key.pem -subj /CN=muster |
  openssl x509 -req -CA ca.pem -CAkey ca-key.pem -set_serial "0x$(openssl rand -hex 16)" -days 825 \
    -extfile openssl.cnf -extensions server -out renewed.pem
# In place, because running containers have this very file mounted.
cat renewed.pem >server.pem
rm renewed.pem openssl.cnf

cat <<END
Ready. Add your clouds to config/muster.yaml, run "docker compose up --build --detach --wait", and then:
  export MUSTER_URL=https://$host:8443 MUSTER_CA_FILE="$PWD/ca.pem" MUSTER_TOKEN="\$(cat "$PWD/admin-token")"
END
