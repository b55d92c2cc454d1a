/** A live node, as the ledger has it. */
export interface Slot {
  id: string;
  pool: string;
  provisioner: string;
  type: string;
  market: string;
  onDemandOnly: number;
  bucket: string;
  state: string;
  reason: string | null;
  launchId: string | null;
  instanceId: string | null;
  named: number;
  gang: number;
  drifted: number;
  cpus: number | null;
  gpus: number | null;
  cost: number | null;
}

export const SELECT_SLOTS = `
  select id, pool, provisioner, type, market, "onDemandOnly", bucket, state, reason, "launchId", "instanceId", drifted,
    named, gang, cpus, gpus, cost
  from nodes where "endedAt" is null`;
