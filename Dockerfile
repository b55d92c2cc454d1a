# Any Debian or Ubuntu image with Node 20.19 or later and npm will do.
ARG BASE_IMAGE=docker.io/library/node:24-bookworm-slim

FROM ${BASE_IMAGE} AS build
WORKDIR /src
COPY package.json package-lock.json ./
# Only better-sqlite3 needs its install script. Where its binary can't be downloaded, it is compiled.
RUN npm ci --include=dev --ignore-scripts \
 && { npm rebuild better-sqlite3 \
      || { apt-get update && apt-get install -y --no-install-recommends g++ make python3 \
           && npm_config_nodedir="$(node -p 'path.resolve(process.execPath, "../..")')" npm rebuild better-sqlite3; }; }
COPY . .
RUN npm run build \
 && npm prune --omit=dev --ignore-scripts \
 && node -e 'new (require("better-sqlite3"))(":memory:")' \
 && mkdir /opt/muster \
 && mv package.json node_modules bin dist examples proto schema templates /opt/muster \
 && chmod -R a+rX /opt/muster

FROM ${BASE_IMAGE}
# Local nodes and the health check use curl, and tini reaps what local nodes leave behind.
# The link puts the default ledger of /etc/muster/muster.yaml on the volume.
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates curl tini \
 && rm -rf /var/lib/apt/lists/* \
 && groupadd --gid 10001 muster \
 && useradd --uid 10001 --gid muster --home-dir /var/lib/muster --no-create-home --shell /usr/sbin/nologin muster \
 && install -d -o muster -g muster -m 0700 /var/lib/muster \
 && mkdir /etc/muster \
 && ln -s /var/lib/muster /etc/muster/.muster \
 && ln -s /opt/muster/bin/muster.js /usr/local/bin/muster
COPY --from=build /opt/muster /opt/muster

# The two addresses apply when there is no configuration file.
ENV NODE_ENV=production \
    MUSTER_LISTEN=0.0.0.0:8080 \
    MUSTER_GRPC_LISTEN=0.0.0.0:50051 \
    MUSTER_HEALTH_URL=http://127.0.0.1:8080/readyz
USER 10001:10001
WORKDIR /var/lib/muster
VOLUME /var/lib/muster
EXPOSE 8080 50051
# It sends no token, and a certificate is seldom made out to a loopback address.
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s \
  CMD curl --fail --silent --show-error --insecure --noproxy '*' "$MUSTER_HEALTH_URL"
ENTRYPOINT ["tini", "-s", "--", "muster"]
CMD ["serve"]
