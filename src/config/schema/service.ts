import { IANAZone } from 'luxon';
import { z } from 'zod';
import { MOST_SPARES, PERIODS, ROLES } from '../../model/states.js';
import { parseListen } from '../addresses.js';
import {
  amount,
  choice,
  count,
  cpus,
  duration,
  file,
  flag,
  httpUrl,
  name,
  parsedText,
  refuse,
  SECRET_JSON_SCHEMAS,
  secrets,
  toSecretRef,
} from '../fields.js';
import { DEFAULT_DATABASE, isPostgresUrl } from '../state-files.js';
import { distinct, safeName } from './bootstrap.js';
import { oidcSchema } from './oidc.js';

export const cap = count.max(1_000_000);
export const spares = count.max(MOST_SPARES);
export const money = amount.max(1_000_000_000);
export const period = duration.refine((ms) => ms > 0, "can't be zero. Write a duration such as 30s");
export const baseUrl = httpUrl
  .refine((url) => !/[?#]/.test(url), 'holds a query or fragment. End it before the "?" or "#"')
  .transform((url) => url.replace(/^https?/i, (scheme) => scheme.toLowerCase()).replace(/\/+$/, ''));

const listen = parsedText(parseListen, 'is not an address. Write HOST:PORT, such as 127.0.0.1:8080 or "[::]:8080"');

const server = z.strictObject({
  listen: listen.prefault('127.0.0.1:8080').describe('The address of the HTTP API and the dashboard.'),
  grpcListen: listen.prefault('127.0.0.1:50051').describe('The address of the gRPC API.'),
  publicUrl: baseUrl.optional().describe('The URL of this service as nodes see it.'),
  allowInsecureHttp: flag.default(false).describe('Allow a plain http publicUrl off loopback.'),
  tls: z
    .union(
      [
        z.strictObject({
          certFile: file,
          keyFile: file,
          clientCaFile: file.optional().describe('The CA that signs client certificates, for mutual TLS.'),
        }),
        choice(['auto']),
      ],
      { error: 'is neither auto nor a mapping. Write auto, or { certFile: FILE, keyFile: FILE }' },
    )
    .optional()
    .describe('Your own certificate, or auto for one from a private CA that Muster keeps.'),
  maxRequestsPerSecond: count.min(1).default(20_000).describe('For each token, and each address without one.'),
});

const database = z
  .unknown()
  .meta({ anyOf: [{ type: 'string', minLength: 1 }, ...SECRET_JSON_SCHEMAS] })
  .transform((value, context) => {
    if (typeof value === 'object' && value !== null) return toSecretRef(value, context);
    const written = typeof value === 'string' ? value.trim() : '';
    // Anything that looks like another kind of connection string would otherwise become a file's name.
    if (isPostgresUrl(written) || (written && !/^[a-z][\w+]+:|:\/\/|^\$|\b(host|password|dbname)=/i.test(written))) {
      return written;
    }
    return refuse(context, 'is not a database. Write a file path, a postgres:// URL, or { env: NAME } for such a URL');
  });

const token = z.strictObject({
  name: safeName.describe('Shown in the audit log.'),
  role: choice(ROLES),
  token: secrets.describe('A secret or, during a rotation, a list of them.'),
  pools: z.array(name).min(1).optional().describe('The only pools that it may see or change.'),
  team: name.optional().describe("The team whose nodes it orders. It sees no other team's."),
});

const timeZone = parsedText(
  // The first look-up of a zone loads 9 MB of tables, which the default can do without.
  (zone) => (zone === 'UTC' || IANAZone.isValidZone(zone) ? zone : undefined),
  'is not a time zone. Write its name in the IANA database, such as Europe/Paris or UTC',
);

const budget = z.strictObject({
  amount: money.describe('US dollars.'),
  per: choice(PERIODS).default('month'),
  whenSpent: choice(['drain', 'terminate']).default('drain').describe('Whether busy nodes finish their work first.'),
  reserve: period.prefault('15m').describe('It counts as spent once what is left pays for only this long.'),
});

const team = z.strictObject({
  maxNodes: cap.optional(),
  maxCpus: cpus(money).optional(),
  maxGpus: cap.optional(),
  maxCostPerHour: money.optional(),
  budget: budget.optional(),
});

const timing = z.strictObject({
  poll: period.prefault('30s').describe('How often a quiet cloud is listed.'),
  callTimeout: period.prefault('60s').describe('The limit for one cloud call.'),
  settle: duration.prefault('5m').describe('How long a new instance may be missing from listings.'),
  heartbeat: period.prefault('30s').describe("How often a node's agent reports."),
  lease: period.prefault('15s').describe("A dead replica's work is taken over after this."),
  orphanGrace: duration.prefault('10m').describe('How long an orphan is left before it is deleted.'),
  bench: duration.prefault('3m').describe('How long a machine and zone rest after a failed launch.'),
});

/** The top-level keys that describe the service itself. Each has a default. */
export const serviceSchema = z.strictObject({
  cluster: name.default('muster').describe('Tags every instance. Services that share an account need different ones.'),
  server: server.prefault({}),
  database: database.prefault(DEFAULT_DATABASE).describe('An SQLite path, a postgres:// URL, or a secret with one.'),
  secretKey: secrets.optional().describe('Encrypts stored launch requests and credentials. A list is newest first.'),
  auth: z
    .strictObject({ tokens: z.array(token).superRefine(distinct('name')).prefault([]), oidc: oidcSchema.optional() })
    .prefault({}),
  limits: z
    .strictObject({ maxNodes: cap.optional(), maxCostPerHour: money.optional(), budget: budget.optional() })
    .prefault({})
    .describe('Hard caps over all pools and clouds.'),
  teams: z
    .record(
      name,
      z.preprocess((value) => value ?? {}, team),
    )
    .prefault({})
    .transform((teams) => new Map(Object.entries(teams)))
    .describe('Who shares the fleet, each with hard caps over all pools.'),
  timeZone: timeZone.prefault('UTC').describe('Where the days of budgets, timetables and costs begin.'),
  timing: timing.prefault({}),
  retention: period.prefault('90d').describe('How long ended nodes, requests and events are kept.'),
});
