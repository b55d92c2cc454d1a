import type { ColumnTypes, Migration } from '../migrate.js';
import type { Db } from '../sql.js';
import { carryOver } from './002-carry-over.js';
import { charges } from './002-charges.js';

const PHASE = `case
  when bucket is null then 'terminated'
  when bucket != 'booting' then bucket
  when relaunch = 1 then 'relaunching'
  when "instanceId" is null then 'launching'
  else 'booting' end`;

const RANK = `case phase
  when 'waiting' then 0 when 'launching' then 4 when 'relaunching' then 8 when 'booting' then 12
  when 'cordoned' then 16 when 'idle' then 20 when 'busy' then 24 end
  + case when claims + busy > 0 then 100 else 0 end + case when named + gang > 0 then 2 else 0 end + 1 - drifted`;

const AWAITS = `case
  when phase != 'leaving' then null
  when claims > 0 then 'claims'
  when boot is null or boot = 'failed' then null
  when "hasBusyCheck" = 1 and (busy = 1 or "drainIdle" != drain) then 'idle'
  when "hasOnDrain" = 1 and "drainDone" != drain then 'onDrain' end`;

const SINCE = `case
  when phase in ('launching', 'booting') then "launchedAt"
  when phase = 'idle' then "idleSince"
  when phase in ('cordoned', 'leaving', 'terminating') then coalesce("drainingSince", "launchedAt", "createdAt") end`;

const ifLaunched = (value: string): string =>
  `case when "launchId" is not null or "instanceId" is not null then ${value} end`;
const ifDraining = (test: string): string => `case when state != 'draining' then null when ${test} then 1 else 0 end`;
const flag = (test: string): string => `case when ${test} then 1 else 0 end`;

/** Each column of the new table, its type, and what it is made from if that is not the old column of its name. */
function nodeColumns(serial: string): [name: string, type: string, from?: string][] {
  return [
    ['seq', serial],
    ['id', 'text not null'],
    ['name', 'text not null'],
    ['pool', 'text not null'],
    ['phase', 'text not null'],
    ['named', 'integer not null'],
    ['gang', 'integer not null'],
    ['onDemandOnly', 'integer not null'],
    ['tasks', 'text', 'null'],
    ['replacement', 'integer not null', '0'],
    ['message', 'text'],
    ['since', 'bigint', SINCE],
    ['createdAt', 'bigint not null'],
    ['orderId', 'text not null', `coalesce("requestId", '')`],
    ['orderKind', 'text not null', `case when "requestId" is null then 'floor' else 'scale' end`],
    ['requester', 'text not null'],
    ['team', "text not null default ''", "''"],
    ['standsFor', 'text', 'null'],
    ['provisioner', 'text not null'],
    ['type', 'text not null'],
    ['market', 'text not null'],
    ['cpus', 'bigint'],
    ['memory', 'bigint', 'null'],
    ['gpus', 'bigint'],
    ['cost', 'bigint'],
    ['pin', 'text', `case when phase = 'waiting' then '/' || zone end`],
    ['launchId', 'text'],
    ['launchedAt', 'bigint'],
    ['hasInstance', 'integer', ifLaunched(flag('"instanceId" is not null'))],
    ['registeredAt', 'bigint'],
    ['drifted', 'integer', ifLaunched('drifted')],
    ['claims', 'integer', ifLaunched('claims')],
    ['drains', 'integer', ifLaunched('drain')],
    ['hasBusyCheck', 'integer', ifLaunched('"hasBusyCheck"')],
    ['hasOnDrain', 'integer', ifLaunched('"hasOnDrain"')],
    ['keyHash', 'text'],
    ['boot', 'text'],
    ['step', 'text'],
    ['output', 'text', 'null'],
    ['exitCode', 'integer', 'null'],
    ['guard', 'text'],
    ['busy', 'integer', ifLaunched('busy')],
    ['reportedAt', 'bigint', '"heartbeatAt"'],
    ['drainIdle', 'integer', ifDraining('"drainIdle" = drain')],
    ['drainDone', 'integer', ifDraining('"drainDone" = drain')],
    ['reason', 'text', `case when phase != 'cordoned' then reason end`],
    [
      'place',
      'text',
      `case when phase in ('leaving', 'terminating') and released = 0 and "requestId" is null then 'vacant' end`,
    ],
    ['endedAt', 'bigint'],
    ['state', 'text not null'],
    ['rank', 'integer', RANK],
    [
      'queue',
      'text',
      `case when phase = 'waiting' then pool || ' ' || market || ' ' || "onDemandOnly" || ' '
        || case when gang = 1 then "requestId" else '-' end || ' ' || type end`,
    ],
    ['awaits', 'text', AWAITS],
  ];
}

/** A `seq` is never used twice, so the new table counts on from where the old one stood. */
async function replaceNodes({ dialect, query }: Db): Promise<void> {
  if (dialect === 'postgres') await query("select setval('nodes_2_seq_seq', last_value, is_called) from nodes_seq_seq");
  else {
    await query("delete from sqlite_sequence where name = 'nodes_2'");
    await query("insert into sqlite_sequence select 'nodes_2', seq from sqlite_sequence where name = 'nodes'");
  }
  await query('drop table nodes');
  await query('alter table nodes_2 rename to nodes');
  if (dialect === 'postgres') await query('alter sequence nodes_2_seq_seq rename to nodes_seq_seq');
}

async function analyze({ dialect, query }: Db): Promise<void> {
  if (dialect === 'postgres' && (await query('select 1 from nodes limit 1')).length)
    await query('analyze nodes, orders, instances');
}

const unknown = (unit: string): string => `sum(${flag(`${unit} is null and phase != 'waiting'`)})`;

/** Gives orders, instances and heartbeats records of their own, and turns a node's flags into its phase. */
export function orders(types: ColumnTypes): ReturnType<Migration> {
  const { serial } = types;
  const columns = nodeColumns(serial);
  return [
    `create table nodes_2 (${columns.map(([name, type]) => `"${name}" ${type}`).join(', ')})`,
    `insert into nodes_2 select ${columns.map(([name, , from]) => from ?? `"${name}"`).join(', ')}
      from (select *, ${PHASE} as phase from nodes) as old`,
    'create unique index nodes_id on nodes_2 (id)',

    `create table instances (
      seq ${serial}, key text not null unique, id text not null, ref text not null, provisioner text not null,
      pool text not null, type text, zone text, image text, address text, "publicAddress" text, "providerId" text,
      "nodeId" text, kind text, cpus bigint, memory bigint, gpus bigint, cost bigint, phase text not null,
      "missingSince" bigint, "heardAt" bigint, "dueAt" bigint, tries integer, urgent integer, "firstSeenAt" bigint not null)`,
    `insert into instances (key, id, ref, provisioner, pool, type, zone, address, "providerId", kind, cpus, gpus, cost,
        phase, "dueAt", tries, urgent, "firstSeenAt")
      select 'orphan ' || "instanceId", "instanceId", ref, provisioner, pool, type, zone, address, "providerId", kind,
        cpus, gpus, cost, case when "removeAt" is null then 'present' else 'removing' end, "removeAt",
        case when "removeAt" is not null then removals end, case when "removeAt" is not null then 1 end, "firstSeenAt"
      from orphans order by seq`,
    `insert into instances (key, id, ref, provisioner, pool, type, zone, address, "providerId", "nodeId",
        phase, "dueAt", tries, urgent, "firstSeenAt")
      select id, "instanceId", coalesce(ref, ''), provisioner, pool, type, zone, address, "providerId", id,
        case when bucket is null then 'gone' when "removeAt" is null then 'present' else 'removing' end, "removeAt",
        case when "removeAt" is not null then removals end,
        case when "removeAt" is not null then ${flag("reason in ('drained', 'deleted', 'resized', 'forgotten')")} end,
        coalesce("launchedAt", "createdAt")
      from nodes where "instanceId" is not null order by seq`,

    'alter table launches rename column "settledAt" to "closedAt"',
    'alter table launches add column revision integer',
    "alter table launches add column offering text not null default ''",
    'alter table launches add column image text',
    'update launches set revision = (select max(revision) from nodes where "launchId" = launches.id)',

    `create table orders (
      seq ${serial}, id text not null unique, kind text not null, pool text not null, source text,
      requester text not null, count integer not null, filled integer not null, cause text, "causedBy" text,
      "expiresAt" bigint, ttl bigint, requested integer, granted integer, "limitedBy" text,
      unready integer not null default 0, "floorShare" integer not null default 0, "createdAt" bigint not null,
      "endedAt" bigint, team text not null default '')`,
    `insert into orders (id, kind, pool, requester, count, filled, "expiresAt", requested, granted, "limitedBy",
        "createdAt", "endedAt")
      select id, 'scale', pool, actor, 0, 0, (select max("expiresAt") from nodes where "requestId" = requests.id),
        requested, granted, "limitedBy", "createdAt", "createdAt"
      from requests order by "createdAt", id`,
    'alter table requests add column annotations text',
    'update requests set annotations = (select annotations from nodes where "requestId" = requests.id limit 1)',
    'delete from requests where annotations is null and "idempotencyKey" is null',
    'drop index requests_created',
    ...['pool', 'requested', 'granted', 'limitedBy', 'createdAt'].map(
      (name) => `alter table requests drop column "${name}"`,
    ),

    // Refusals are tried again within minutes anyway. A brake is kept, over the whole pool.
    'drop table benches',
    `create table benches (
      pool text not null, target text not null, setback text not null, code text not null, message text not null,
      remedy text not null, failures integer not null, strikes integer not null, braked integer not null, probe text,
      "failedAt" bigint not null, "retryAt" bigint not null, until bigint not null, primary key (pool, target, setback))`,
    'alter table pools add column planned integer not null default 0',
    'alter table claims add column actor text',
    ...['since', 'cpus', 'memory', 'gpus', 'duration'].map((name) => `alter table claims add column ${name} bigint`),
    'alter table claims add column movable integer not null default 0',
    'create table catalog (id text primary key, provisioner text not null, digest text not null, body text not null)',

    carryOver,

    replaceNodes,
    ...['orphans', 'holds', 'offers', 'usage'].map((table) => `drop table ${table}`),
    ...['requested', 'bootFailures', 'bootFailure', 'bootFailedAt'].map(
      (name) => `alter table pools drop column "${name}"`,
    ),
    'create table heartbeats ("nodeId" text primary key, at bigint not null)',

    `create table usage (
      pool text not null, provisioner text not null, phase text not null,
      nodes bigint not null, cpus bigint not null, gpus bigint not null, cost bigint not null,
      "unknownCpus" bigint not null, "unknownGpus" bigint not null, "unknownCost" bigint not null,
      team text not null, primary key (pool, provisioner, phase, team))`,
    `insert into usage
      select pool, provisioner, phase, count(*), coalesce(sum(cpus), 0), coalesce(sum(gpus), 0), coalesce(sum(cost), 0),
        ${unknown('cpus')}, ${unknown('gpus')}, ${unknown('cost')}, ''
      from (
        select pool, provisioner, phase, cpus, gpus, cost from nodes where "endedAt" is null
        union all select pool, provisioner, 'orphan', cpus, gpus, cost from instances where kind is not null
      ) as slots
      group by pool, provisioner, phase`,
    `create table places (
      pool text not null, kind text not null, places bigint not null, unfilled bigint not null,
      surplus bigint not null, team text not null, primary key (pool, kind, team))`,
    `insert into places
      select pool, kind, sum(count), sum(case when count > filled then count - filled else 0 end),
        sum(case when filled > count then filled - count else 0 end), ''
      from orders where "endedAt" is null group by pool, kind`,

    ...charges(types),
    'alter table events add column team text',
    'create index events_team on events (team, seq) where team is not null',

    'create index nodes_name on nodes (name)',
    'create index nodes_state on nodes (state, seq)',
    'create index nodes_live on nodes (seq) where "endedAt" is null',
    'create index nodes_live_pool on nodes (pool, seq) where "endedAt" is null',
    `create index nodes_team on nodes (team, seq) where team != ''`,
    'create index nodes_booted on nodes (pool, seq) where "registeredAt" is not null',
    'create index nodes_ended on nodes ("endedAt") where "endedAt" is not null',
    'create index nodes_order on nodes ("orderId", rank, seq desc)',
    'create index nodes_rank on nodes (pool, "orderKind", rank, seq desc) where rank is not null',
    'create index nodes_since on nodes (phase, pool, since, seq) where since is not null',
    'create index nodes_queue on nodes (provisioner, queue, seq) where queue is not null',
    'create index nodes_launch on nodes ("launchId") where "launchId" is not null',
    'create index nodes_stand_in on nodes ("standsFor") where "standsFor" is not null',
    `create index nodes_vacant on nodes ("orderId", seq) where place = 'vacant'`,
    `create index nodes_gang on nodes (provisioner) where phase in ('launching', 'relaunching') and gang = 1`,
    'create index instances_id on instances (id)',
    'create index instances_provider_id on instances (lower("providerId"))',
    `create index instances_live on instances (provisioner, seq) where phase != 'gone'`,
    'create index instances_orphan on instances (seq) where kind is not null',
    'create index instances_removal on instances (provisioner, "dueAt", seq) where "dueAt" is not null',
    'create unique index orders_source on orders (pool, kind, source, team) where source is not null',
    'create index orders_open on orders (pool, kind, seq) where "endedAt" is null',
    'create index orders_unfilled on orders (pool, seq) where filled < count',
    'create index orders_surplus on orders (pool, seq) where filled > count',
    'create index orders_expiry on orders ("expiresAt", seq) where "expiresAt" is not null and count > 0',
    'create index orders_ended on orders ("endedAt") where "endedAt" is not null',
    analyze,
  ];
}
