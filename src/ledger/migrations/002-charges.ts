import type { ColumnTypes } from '../migrate.js';

/** When each node and orphan began to cost money. A launch that has no instance yet may have one in the cloud. */
const BEGINNINGS = `
  select id as key, pool, provisioner, requester, case when "orderKind" = 'scale' then "orderId" end as request, cost,
    coalesce("launchedAt", (select "createdAt" from launches where launches.id = "launchId")) as started, "endedAt" as ended
  from nodes where "launchedAt" is not null or ("launchId" is not null and "endedAt" is null)
  union all
  select key, pool, provisioner, '(orphans)', null, cost, "firstSeenAt", null from instances where kind is not null`;

const CHANGES = `
  select at, sum(change) as change from (
    select "startedAt" as at, cost as change from charges union all select "endedAt", -cost from charges
  ) as ends where at is not null and change is not null group by at`;

/** Works out the spend so far from the nodes that the ledger still has. */
export function charges({ serial }: ColumnTypes): string[] {
  return [
    `create table charges (
      seq ${serial}, key text not null, pool text not null, provisioner text not null, team text not null,
      requester text not null, "requestId" text, cost bigint, "startedAt" bigint not null, "endedAt" bigint)`,
    `insert into charges (key, pool, provisioner, team, requester, "requestId", cost, "startedAt", "endedAt")
      select key, pool, provisioner, '', requester, request, cost, started, case when ended < started then started else ended end
      from (${BEGINNINGS}) as beginnings where started is not null order by started, key`,
    'create unique index charges_open on charges (key) where "endedAt" is null',
    'create index charges_ended on charges ("endedAt") where "endedAt" is not null',

    `create table meters (
      scope text not null, at bigint not null, rate bigint not null, total bigint not null,
      primary key (scope, at))`,
    `insert into meters
      select 'all', at, rate,
        cast(round(sum(cast(rate - change as double precision) * since / 3600000) over (order by at)) as bigint)
      from (
        select at, change, sum(change) over (order by at) as rate, at - coalesce(lag(at) over (order by at), at) as since
        from (${CHANGES}) as changes
      ) as rates`,
  ];
}
