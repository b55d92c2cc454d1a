import type { ColumnTypes } from '../migrate.js';

export function initial({ serial }: ColumnTypes): string[] {
  return [
    `create table revisions (
      revision integer primary key, source text not null, reloads integer not null, actor text not null,
      "createdAt" bigint not null)`,

    `create table nodes (
      seq ${serial}, id text not null unique, name text not null, pool text not null, state text not null,
      bucket text, reason text, message text,
      "requestId" text, requester text not null, annotations text, named integer not null, gang integer not null,
      "onDemandOnly" integer not null, released integer not null,
      machine text not null, provisioner text not null, type text not null, market text not null,
      cpus bigint, gpus bigint, cost bigint,
      "launchId" text, revision integer, zone text, "instanceId" text, ref text, "providerId" text, address text,
      relaunch integer not null, "removeAt" bigint, removals integer not null, drifted integer not null,
      "keyHash" text, boot text, step text, failure text, guard text,
      claims integer not null, busy integer not null, "hasBusyCheck" integer not null, "hasOnDrain" integer not null,
      drain integer not null, "drainIdle" integer not null, "drainDone" integer not null,
      "createdAt" bigint not null, "launchedAt" bigint, "registeredAt" bigint, "heartbeatAt" bigint,
      "idleSince" bigint, "drainingSince" bigint, "expiresAt" bigint, "endedAt" bigint, queue text)`,
    'create index nodes_name on nodes (name)',
    'create index nodes_state on nodes (state, seq)',
    'create index nodes_bucket on nodes (bucket, pool, seq) where bucket is not null',
    'create index nodes_queue on nodes (provisioner, queue, seq) where queue is not null',
    'create index nodes_live on nodes (seq) where "endedAt" is null',
    'create index nodes_live_pool on nodes (pool, seq) where "endedAt" is null',
    'create index nodes_request on nodes ("requestId") where "requestId" is not null',
    'create index nodes_launch on nodes ("launchId") where "launchId" is not null',
    'create index nodes_instance on nodes ("instanceId") where "instanceId" is not null',
    'create index nodes_removal on nodes (provisioner, "removeAt") where "removeAt" is not null',
    'create index nodes_expiry on nodes ("expiresAt") where "expiresAt" is not null and released = 0',
    'create index nodes_ended on nodes ("endedAt") where "endedAt" is not null',

    `create table launches (
      id text primary key, provisioner text not null, pool text not null, machine text not null, zone text not null,
      request text, "tokenHash" text, handle text, working integer not null, attempts integer not null,
      polls integer not null, "quietAt" bigint not null, "dueAt" bigint not null, "createdAt" bigint not null,
      "settledAt" bigint)`,
    'create index launches_settled on launches ("settledAt", provisioner)',

    `create table requests (
      id text primary key, pool text not null, actor text not null, requested integer not null,
      granted integer not null, "limitedBy" text, "idempotencyKey" text, digest text, answer text,
      "createdAt" bigint not null)`,
    'create unique index requests_key on requests (actor, "idempotencyKey") where "idempotencyKey" is not null',
    'create index requests_created on requests ("createdAt")',

    `create table events (
      seq ${serial}, time bigint not null, type text not null, actor text not null, message text not null,
      pool text, "nodeId" text, "requestId" text, details text)`,
    'create index events_node on events ("nodeId", seq) where "nodeId" is not null',

    `create table orphans (
      seq ${serial}, "instanceId" text not null unique, provisioner text not null, pool text not null,
      kind text not null, ref text not null, type text, zone text, address text, "providerId" text,
      cpus bigint, gpus bigint, cost bigint, "removeAt" bigint, removals integer not null,
      "firstSeenAt" bigint not null)`,

    `create table usage (
      pool text not null, provisioner text not null, bucket text not null,
      nodes bigint not null, cpus bigint not null, gpus bigint not null, cost bigint not null,
      primary key (pool, provisioner, bucket))`,

    `create table pools (
      name text primary key, requested integer not null, "bootFailures" integer not null, "bootFailure" text,
      "bootFailedAt" bigint, "rollHalted" integer not null)`,

    `create table benches (
      pool text not null, machine text not null, zone text not null, provisioner text not null, kind text not null,
      message text not null, remedy text not null, until bigint not null, primary key (pool, machine, zone))`,

    `create table claims (
      "nodeId" text not null, name text not null, ttl bigint, "expiresAt" bigint, primary key ("nodeId", name))`,
    'create index claims_expiry on claims ("expiresAt") where "expiresAt" is not null',

    `create table holds (
      source text not null, pool text not null, nodes integer not null, "onDemand" integer not null,
      ttl bigint not null, "expiresAt" bigint not null, primary key (pool, source))`,

    'create table leases (name text primary key, holder text not null, epoch bigint not null, "expiresAt" bigint not null)',
    'create table pauses (scope text primary key, actor text not null, since bigint not null)',
    'create table listings (provisioner text primary key, "firstAt" bigint not null)',
    'create table offers (pool text not null, machine text not null, offer text not null, primary key (pool, machine))',

    `create table problems (
      scope text not null, code text not null, message text not null, remedy text not null, primary key (scope, code))`,

    `create table records (
      kind text not null, key text not null, value text not null, "expiresAt" bigint, primary key (kind, key))`,
    'create index records_expiry on records ("expiresAt") where "expiresAt" is not null',
  ];
}
