import { stringify } from 'yaml';
import { requireWholeFleet } from '../../access/scope.js';
import { formatFault } from '../../config/faults.js';
import { appendEvent } from '../../ledger/events.js';
import { openLaunches } from '../../ledger/launches.js';
import { allLeases } from '../../ledger/leases.js';
import { revisionSource } from '../../ledger/revisions.js';
import { MusterError, messageOf } from '../../model/errors.js';
import { scrubData } from '../../model/scrub.js';
import { packageVersion } from '../../runtime/version.js';
import { type Handlers, reading } from '../context.js';
import { LIMITS } from '../operations/declare.js';
import { publish } from '../publish.js';
import { listAudit } from './audit.js';
import { nodeHandlers } from './nodes.js';
import { orphanHandlers } from './orphans.js';
import { poolHandlers } from './pools.js';

export const adminHandlers = {
  listAudit,

  whoAmI: async ({ caller: { name, role, pools, team }, core }) => ({
    name,
    role,
    pools: pools && [...pools],
    team,
    cluster: core.configs.latest.config.cluster,
  }),

  getConfig: ({ caller, core }) =>
    core.ledger.read(async (db) => {
      requireWholeFleet(caller);
      const { revision, config } = await core.configs.current(db);
      const [stored] = await revisionSource(db, { revision });
      const yaml = stringify(scrubData(JSON.parse(stored?.source ?? '{}'), (text) => core.configs.scrub(text)));
      return { revision, yaml, warnings: config.warnings.map((fault) => formatFault(fault)) };
    }),

  async reloadConfig({ caller, core, readConfig }) {
    requireWholeFleet(caller);
    try {
      const source = await readConfig();
      const { active, changed } = await publish(core, source, caller.name);
      return {
        revision: active.revision,
        changed,
        warnings: active.config.warnings.map((fault) => formatFault(fault, source)),
      };
    } catch (error) {
      if (!(error instanceof MusterError) || error.code !== 'invalid_config') throw error;
      const message = core.configs.scrub(messageOf(error)).replaceAll('\0', '');
      await core.ledger.write((tx) => appendEvent(tx, { type: 'config.refused', actor: caller.name, message }));
      throw new MusterError('invalid_config', message);
    }
  },

  async getDiagnostics(context) {
    const { caller, core } = context;
    requireWholeFleet(caller);
    const page = { pageSize: LIMITS.pageSize };
    const state = {
      ...(await poolHandlers.listPools(context, page)),
      nodes: (await nodeHandlers.listNodes(context, { ...page, state: 'all' })).nodes,
      orphans: (await orphanHandlers.listOrphans(context, page)).orphans,
      events: (await listAudit(context, page)).events,
      ...(await reading(context, async (db, config) => {
        const launches = [];
        for (const provisioner of config.provisioners.keys())
          launches.push(...(await openLaunches(db, { provisioner })));
        return { launches, leases: await allLeases(db) };
      })),
    };
    return {
      version: packageVersion(),
      nodeVersion: process.version,
      database: core.ledger.dialect,
      logs: context.recentLogs().map((line) => core.configs.scrub(line)),
      state: JSON.stringify(scrubData(state, (text) => core.configs.scrub(text))),
    };
  },
} satisfies Partial<Handlers>;
